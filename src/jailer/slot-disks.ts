import { statfsSync, statSync } from 'node:fs';
import type { Disks } from './disks.ts';
import type { JailerReplies, JailerRequest } from './requests.ts';
import type { Shelf } from './shelf.ts';
import type { Slots } from './slots.ts';

/** Copies and measures the disks of slots that run. */
export class SlotDisks {
  readonly #slots: Slots;
  readonly #disks: Disks;
  readonly #shelf: Shelf;

  constructor(slots: Slots, disks: Disks, shelf: Shelf) {
    this.#slots = slots;
    this.#disks = disks;
    this.#shelf = shelf;
  }

  capture({ source, layer }: JailerRequest<'capture'>): Promise<JailerReplies['capture']> {
    const disk =
      'slot' in source
        ? this.#slots.find(source.slot).disk
        : { path: this.#shelf.find(source.stored, 'disk', 'volume') };
    return this.#slots.track(this.#shelf.capture(disk, layer));
  }

  async usage({ slot }: JailerRequest<'disk'>): Promise<JailerReplies['disk']> {
    const { record, disk } = this.#slots.find(slot);
    const { blocks, bfree, bavail, bsize, ffree } = record.makings
      ? await this.#disks.usage(disk)
      : statfsSync(`/proc/${record.agent.pid}/root`);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize, freeFiles: ffree };
  }

  /** What each slot's disk, and the volumes that it can write to, take on the host. A frozen one writes nothing. */
  footprints(): Record<string, number> {
    const bytesOf = (path: string): number => (statSync(path, { throwIfNoEntry: false })?.blocks ?? 0) * 512;
    return Object.fromEntries(
      this.#slots
        .all()
        .filter(({ record }) => !record.frozen)
        .map(({ id, disk, record }) => [
          id,
          [disk.path, ...record.volumes.filter((path) => !this.#disks.shared?.holds(path))].reduce(
            (sum, path) => sum + bytesOf(path),
            0,
          ),
        ]),
    );
  }
}
