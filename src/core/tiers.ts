/** Weakest first. */
export const TIERS = ['container', 'gvisor', 'microvm'] as const;
export type Tier = (typeof TIERS)[number];

/** The tiers whose guest has a kernel of its own. Set-up installs them on request, and their memory can be stored. */
export type KernelTier = Exclude<Tier, 'container'>;

export function hasOwnKernel(tier: Tier): tier is KernelTier {
  return tier !== 'container';
}

export function isAtLeast(tier: Tier, minimum: Tier): boolean {
  return TIERS.indexOf(tier) >= TIERS.indexOf(minimum);
}
