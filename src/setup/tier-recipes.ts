import type { KernelTier } from '../core/tiers.ts';
import type { Selection } from './debian-packages.ts';

export interface TierRecipe extends Selection {
  /** One that every sandbox of the tier runs, by which a tree is known to be in use. */
  program: string;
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
    program: 'usr/bin/runsc',
    boundary: /^runsc$/,
    leaveOut: UNUSED,
    revision: 1,
  },
  microvm: {
    packages: ['qemu-system-x86', 'virtiofsd', 'linux-image-cloud-amd64', 'busybox-static', 'nftables'],
    without: ['initramfs-tools', 'linux-base', 'kmod', 'adduser', 'ipxe-qemu', 'debconf'],
    program: 'usr/libexec/virtiofsd',
    boundary: /^(qemu-system-x86|virtiofsd|linux-image-cloud-amd64)$/,
    leaveOut: [
      ...UNUSED,
      ...['usr/bin/qemu-system-i386', 'usr/lib/*/gconv', 'usr/share/icons'],
      ...['skiboot', 'slof', 'openbios', 'hppa', 'u-boot'].map((board) => `usr/share/qemu/${board}*`),
    ],
    revision: 3,
  },
};
