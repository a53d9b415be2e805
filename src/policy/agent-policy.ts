import { NO_GRANTS, type Policy } from './policy.ts';

/** What `stockade agent run` uses unless it is told otherwise. */
export function agentPolicy(base: Policy, presets: Pick<Policy, 'network' | 'clients'>): Policy {
  return { ...base, ...NO_GRANTS, ...presets, name: 'agent' };
}
