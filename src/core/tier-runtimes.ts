import { StockadeError } from './errors.ts';
import { hostPaths } from './host-paths.ts';
import { readJsonFile } from './json-file.ts';
import type { KernelTier } from './tiers.ts';

/** The programs of one tier, as set-up has unpacked them from Debian's packages. They never change afterwards. */
export interface InstalledRuntime {
  /** It differs whenever a package does. */
  id: string;
  /** A root-owned tree that all may read, laid out like a Debian root. */
  root: string;
  /** Of the packages that make the boundary, by name. */
  versions: Record<string, string>;
  installedAtMs: number;
}

export function runtimeRecordPath(tier: KernelTier): string {
  return `${hostPaths.tiers}/${tier}.json`;
}

/** The one that new sandboxes get. */
export function findRuntime(tier: KernelTier): InstalledRuntime | undefined {
  return readJsonFile<InstalledRuntime>(runtimeRecordPath(tier));
}

export function requireArchitecture(tier: KernelTier, arch: string = process.arch): void {
  if (arch === 'x64') return;
  throw new StockadeError('unsupported', `The ${tier} tier needs an x86-64 host, and this one is ${arch}`, {
    hint: 'Use such a host, or a policy with "tier: container".',
  });
}
