import { existsSync } from 'node:fs';
import { StockadeError } from './errors.ts';
import { hostPaths } from './host-paths.ts';
import { readJsonFile } from './json-file.ts';
import { hasOwnKernel, type KernelTier, TIERS, type Tier } from './tiers.ts';

export const KERNEL_TIERS = TIERS.filter(hasOwnKernel);

/** The programs of one tier, as set-up has unpacked them from Debian's packages. They never change afterwards. */
export interface InstalledRuntime {
  /** It differs whenever a package does. */
  id: string;
  /** A root-owned tree that all may read, laid out like a Debian root. */
  root: string;
  /** Of the recipe that it was made by. */
  revision: number;
  /** Of the packages that make the boundary, by name. */
  versions: Record<string, string>;
  /** When set-up last found its packages to be the mirror's newest. */
  installedAtMs: number;
}

export function runtimeRecordPath(tier: KernelTier): string {
  return `${hostPaths.tiers}/${tier}.json`;
}

/** The one that new sandboxes get. */
export function findRuntime(tier: KernelTier): InstalledRuntime | undefined {
  return readJsonFile<InstalledRuntime>(runtimeRecordPath(tier));
}

export function describeVersions({ versions }: InstalledRuntime): string {
  return Object.entries(versions)
    .map((entry) => entry.join(' '))
    .join(', ');
}

/** What decides whether a machine can run a tier. */
export interface TierFacts {
  arch: string;
  isInstalled(tier: KernelTier): boolean;
  hasKvm(): boolean;
}

/** It looks anew each time, so a set-up takes effect on a server that is running. */
export const THIS_HOST: TierFacts = {
  arch: process.arch,
  isInstalled: (tier) => existsSync(findRuntime(tier)?.root ?? ''),
  // Other drivers make the device too, such as PVM's, which boots only kernels that were built for it.
  hasKvm: () => existsSync('/dev/kvm') && ['intel', 'amd'].some((maker) => existsSync(`/sys/module/kvm_${maker}`)),
};

export interface TierProblem {
  /** Completes "The tier is not available: …". */
  cause: string;
  fix: string;
}

export function tierProblem(
  tier: Tier,
  { emulateMicrovms }: { emulateMicrovms: boolean },
  host = THIS_HOST,
): TierProblem | undefined {
  if (!hasOwnKernel(tier)) return undefined;
  if (host.arch !== 'x64')
    return { cause: `it needs an x86-64 host, and this one is ${host.arch}`, fix: 'Use an x86-64 host.' };
  if (!host.isInstalled(tier)) return { cause: 'it is not installed', fix: `On the host, run: stockade setup ${tier}` };
  if (tier !== 'microvm' || emulateMicrovms || host.hasKvm()) return undefined;
  return {
    cause: 'this host has no /dev/kvm with hardware virtualisation',
    fix:
      'Turn that on and load kvm_intel or kvm_amd, or use "tier: gvisor". ' +
      'For tests only, "host: { emulateMicrovms: true }" in the config emulates it, which is no security boundary.',
  };
}

/** A tier that cannot be had is refused, and never replaced by another. */
export function requireTier(...args: Parameters<typeof tierProblem>): void {
  const problem = tierProblem(...args);
  if (!problem) return;
  throw new StockadeError('unsupported', `The ${args[0]} tier is not available: ${problem.cause}`, {
    hint: problem.fix,
  });
}
