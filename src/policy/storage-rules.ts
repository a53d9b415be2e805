import { section, size } from './fields.ts';
import type { Decision, Policy } from './policy.ts';

export type StorageRules = { quotaBytes: number };
export type StorageAction = { type: 'use-storage' };

/** It gives undefined if it grants nothing. */
export const storageSchema = section({ quota: size(0, 2 ** 50).optional() }).transform(
  ({ quota }): StorageRules | undefined => (quota ? { quotaBytes: quota } : undefined),
);

export function decideStorage({ name: policy, storage }: Policy, _action: StorageAction): Decision {
  const rule = 'storage';
  if (storage) return { verdict: 'allow', policy, rule, reason: `Policy "${policy}" grants storage` };
  const reason = `Storage is denied by policy "${policy}", which grants none. To permit it, add: storage: { quota: 1GiB }`;
  return { verdict: 'deny', policy, rule, reason };
}
