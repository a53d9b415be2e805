import { notAvailable } from './fields.ts';
import type { Decision, Policy } from './policy.ts';

export type ToolRules = Record<never, never>;
export type ToolAction = { type: 'call-tool' };

/** It gives undefined if it grants nothing. */
export const toolsSchema = notAvailable('this version of Stockade has no such gateway').transform(
  (): ToolRules | undefined => undefined,
);

export function decideTool(policy: Policy, _action: ToolAction): Decision {
  return { verdict: 'deny', policy: policy.name, rule: 'tools', reason: 'No rule covers this' };
}
