import { z } from 'zod';
import type { Decision, Policy } from './policy.ts';

export type VolumeRules = never[];
export type VolumeAction = { type: 'mount' };

/** What the built-in `default` and `open` grant. */
export const OWN_VOLUMES: VolumeRules = [];

export const volumesSchema = z.never();

export function decideVolume(policy: Policy, _action: VolumeAction): Decision {
  return { verdict: 'deny', policy: policy.name, rule: 'volumes', reason: 'No rule covers this volume' };
}
