import { section, size } from './fields.ts';
import type { Decision, Policy } from './policy.ts';

export type StorageRules = { quotaBytes: number };
export type StorageAction = { type: 'use-storage' };

/** It gives undefined if it grants nothing. */
export const storageSchema = section({ quota: size(0, 2 ** 50).optional() }).transform(
  ({ quota }): StorageRules | undefined => (quota ? { quotaBytes: quota } : undefined),
);

export function decideStorage(policy: Policy, _action: StorageAction): Decision {
  return { verdict: 'deny', policy: policy.name, rule: 'storage', reason: 'No rule covers this' };
}
