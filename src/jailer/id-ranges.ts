import { mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync, unlinkSync } from 'node:fs';
import { StockadeError, tolerating } from '../core/errors.ts';
import { hostPaths } from '../core/host-paths.ts';
import { IDS_PER_RANGE } from './process.ffi.ts';

/** The top of the span that systemd sets aside for containers, well above what `useradd` hands out. */
export const FIRST_ID = 0x5000_0000;
const RANGES = 8192;

/** Each slot has 65,536 ids of its own. The host-wide lock on a range is a symlink, which only one can make. */
export class IdRanges {
  readonly #instance: string;
  readonly #held = new Map<string, number>();
  /** Ranges not worth trying: ours, and those that /etc/subuid gives to users. */
  readonly #taken = new Set<number>();

  constructor(instance: string) {
    this.#instance = instance;
    mkdirSync(hostPaths.idRanges, { recursive: true, mode: 0o700 });
    for (const name of readdirSync(hostPaths.idRanges)) {
      const [owner, slot] = tolerating(['ENOENT'], () => readlinkSync(linkOf(Number(name))).split('/')) ?? [];
      if (owner === instance && slot) this.#hold(slot, Number(name));
    }
    for (const file of ['/etc/subuid', '/etc/subgid']) {
      const text = tolerating(['ENOENT'], () => readFileSync(file, 'utf8')) ?? '';
      for (const [, first, count] of text.matchAll(/:(\d+):(\d+)/g)) {
        const index = (id: number): number => Math.floor((id - FIRST_ID) / IDS_PER_RANGE);
        const last = Math.min(index(Number(first) + Number(count) - 1), RANGES - 1);
        for (let range = Math.max(index(Number(first)), 0); range <= last; range++) this.#taken.add(range);
      }
    }
  }

  /** The first id of a range that is now this slot's alone. */
  acquire(slot: string): number {
    for (let range = 0; range < RANGES; range++) {
      if (this.#taken.has(range)) continue;
      if (!tolerating(['EEXIST'], () => symlinkSync(`${this.#instance}/${slot}`, linkOf(range)) ?? true)) continue;
      this.#hold(slot, range);
      return FIRST_ID + range * IDS_PER_RANGE;
    }
    throw new StockadeError('exhausted', `All ${RANGES} id ranges of this host are in use`, {
      hint: 'Kill a sandbox.',
    });
  }

  release(slot: string): void {
    const range = this.#held.get(slot);
    if (range === undefined) return;
    // The link dangles, and some versions of `rmSync` take that for its being gone.
    tolerating(['ENOENT'], () => unlinkSync(linkOf(range)));
    this.#held.delete(slot);
    this.#taken.delete(range);
  }

  slots(): string[] {
    return [...this.#held.keys()];
  }

  #hold(slot: string, range: number): void {
    this.#held.set(slot, range);
    this.#taken.add(range);
  }
}

function linkOf(range: number): string {
  return `${hostPaths.idRanges}/${range}`;
}
