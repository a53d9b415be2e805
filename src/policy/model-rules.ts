import { notAvailable } from './fields.ts';
import type { Decision, Policy } from './policy.ts';

export type ModelRules = Record<never, never>;
export type ModelAction = { type: 'use-model' };

/** It gives undefined if it grants nothing. */
export const modelsSchema = notAvailable('this version of Stockade has no such gateway').transform(
  (): ModelRules | undefined => undefined,
);

export function decideModel(policy: Policy, _action: ModelAction): Decision {
  return { verdict: 'deny', policy: policy.name, rule: 'models', reason: 'No rule covers this' };
}
