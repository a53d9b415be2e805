import { NO_GRANTS, type Policy } from './policy.ts';

/** What `stockade agent run` uses unless it is told otherwise. No operator wrote it, so it spends no operator's key. */
export function agentPolicy(base: Policy, presets: Pick<Policy, 'network' | 'clients'>): Policy {
  return {
    ...base,
    ...NO_GRANTS,
    ...presets,
    name: 'agent',
    network: [...base.network.filter(({ verdict }) => verdict === 'deny'), ...presets.network],
    models: { allow: ['openai/*', 'anthropic/*'], keys: 'caller' },
  };
}
