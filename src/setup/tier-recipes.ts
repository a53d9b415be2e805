import type { KernelTier } from '../core/tiers.ts';
import type { Selection } from './debian-packages.ts';

export interface TierRecipe extends Selection {
  /** The packages whose versions are recorded. */
  boundary: RegExp;
  /** Paths in the tree, which may hold `*`, that are not unpacked. */
  leaveOut: string[];
  /** Raise it whenever the recipe or what `finish` makes changes, so that hosts make the tree anew. */
  revision: number;
  /** Adds to the tree before it gets its name. */
  finish?(root: string): Promise<void>;
}

const UNUSED = ['usr/share/doc', 'usr/share/man', 'usr/share/locale', 'usr/share/lintian'];

export const TIER_RECIPES: Record<KernelTier, TierRecipe> = {
  gvisor: {
    packages: ['runsc'],
    without: [],
    boundary: /^runsc$/,
    leaveOut: UNUSED,
    revision: 1,
  },
  microvm: {
    packages: ['qemu-system-x86', 'virtiofsd', 'linux-image-cloud-amd64', 'busybox-static', 'nftables'],
    without: ['initramfs-tools', 'linux-base', 'kmod', 'adduser', 'ipxe-qemu', 'debconf'],
    boundary: /^(qemu-system-x86|virtiofsd|linux-image-cloud-amd64)$/,
    leaveOut: UNUSED,
    revision: 2,
  },
};
