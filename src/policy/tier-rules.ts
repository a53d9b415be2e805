import { isAtLeast, type Tier } from '../core/tiers.ts';
import type { Decision, Policy } from './policy.ts';

/** To run code for a project or key that requires a tier. `requiredBy` begins a sentence. */
export type TierAction = { type: 'run-code'; minimum: Tier; requiredBy: string };

export function decideTier({ name, tier }: Policy, { minimum, requiredBy }: TierAction): Decision {
  if (isAtLeast(tier, minimum))
    return { verdict: 'allow', policy: name, rule: 'tier', reason: `The ${tier} tier is strong enough` };
  const reason =
    `${requiredBy} requires the ${minimum} tier or a stronger one, and this would run in the ${tier} tier, ` +
    `under policy "${name}". Use a policy with:  tier: ${minimum}`;
  return { verdict: 'deny', policy: name, rule: 'tier', reason };
}
