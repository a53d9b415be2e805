import { MiB } from '../core/units.ts';

const MIN_GROWTH_BYTES = MiB;

/**
 * Disks are sparse, so together they may promise more than the host has. Once half of the reserve is gone, this names
 * the slots that are eating it. Those that are not growing are never named, whoever else fills the host.
 */
export class DiskGuard {
  readonly #reserveBytes: number;
  #last: Record<string, number> | undefined;

  constructor(reserveBytes: number) {
    this.#reserveBytes = reserveBytes;
  }

  async offenders(freeBytes: number, footprints: () => Promise<Record<string, number>>): Promise<string[]> {
    const before = this.#last;
    const now = freeBytes < this.#reserveBytes ? await footprints() : undefined;
    this.#last = now;
    if (!before || !now || freeBytes >= this.#reserveBytes / 2) return [];
    const growth = Object.entries(now).map(([slot, bytes]) => ({ slot, bytes: bytes - (before[slot] ?? 0) }));
    const threshold = Math.max(MIN_GROWTH_BYTES, ...growth.map(({ bytes }) => bytes / 2));
    return growth.filter(({ bytes }) => bytes >= threshold).map(({ slot }) => slot);
  }
}
