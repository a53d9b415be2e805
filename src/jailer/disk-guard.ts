import { statfsSync } from 'node:fs';
import { hostPaths } from '../core/host-paths.ts';
import { MiB } from '../core/units.ts';

const MIN_GROWTH_BYTES = MiB;

export function freeDiskBytes(): number {
  const { bavail, bsize } = statfsSync(hostPaths.lib);
  return bavail * bsize;
}

/**
 * Disks are sparse, so together they may promise more than the host has. Once half of the reserve is gone, this names
 * the slots that are eating it. Those that are not growing are never named, whoever else fills the host.
 */
export class DiskGuard {
  readonly #reserveBytes: number;
  /** What each slot's growth is measured from. Small gains add up, so that a slow writer is noticed too. */
  #baselines = new Map<string, number>();

  constructor(reserveBytes: number) {
    this.#reserveBytes = reserveBytes;
  }

  offenders(freeBytes: number, footprints: () => Record<string, number>): string[] {
    const now = freeBytes < this.#reserveBytes ? footprints() : {};
    const critical = freeBytes < this.#reserveBytes / 2;
    const before = this.#baselines;
    this.#baselines = new Map();
    const growth = Object.entries(now).map(([slot, footprint]) => {
      const baseline = Math.min(before.get(slot) ?? footprint, footprint);
      const bytes = footprint - baseline;
      this.#baselines.set(slot, critical && bytes < MIN_GROWTH_BYTES ? baseline : footprint);
      return { slot, bytes };
    });
    if (!critical) return [];
    const threshold = Math.max(MIN_GROWTH_BYTES, ...growth.map(({ bytes }) => bytes / 2));
    return growth.filter(({ bytes }) => bytes >= threshold).map(({ slot }) => slot);
  }
}
