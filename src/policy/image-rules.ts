import { z } from 'zod';
import type { Decision, Policy } from './policy.ts';

/** Unset: any image. */
export type ImageRules = string[] | undefined;
export type ImageAction = { type: 'use-image'; origins: string[] };

export const imagesSchema = z.never();

export function decideImage(policy: Policy, _action: ImageAction): Decision {
  return { verdict: 'allow', policy: policy.name, rule: 'images', reason: 'The policy allows any image' };
}
