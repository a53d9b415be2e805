import type { Bytes } from '../blobs/byte-reader.ts';
import { allOver } from '../core/all-over.ts';
import { StockadeError } from '../core/errors.ts';
import { Turns } from '../core/turns.ts';
import { unusable } from '../jailer/memory-fit.ts';
import type { DiskLabel } from './parcels.ts';
import type { DepotParts, Kept } from './parts.ts';
import { type Shipments, withinReason } from './shipments.ts';

/**
 * A disk changes, so it has one home, and its copy in S3 is current only until something runs on it again. One that has
 * never been copied has no label, and is wherever it was made. Call the methods that wait in the disk's turn.
 */
export class KeptDisks {
  readonly turns = new Turns<string>();
  readonly #parts: DepotParts;
  readonly #shipments: Shipments;

  constructor(parts: DepotParts, shipments: Shipments) {
    this.#parts = parts;
    this.#shipments = shipments;
  }

  labelOf(disk: string): DiskLabel | undefined {
    const label = this.#parts.parcels.labelOf(disk);
    return label?.kind === 'disk' ? label : undefined;
  }

  /** Unset if no worker has its newest files. */
  homeOf(disk: string): string | undefined {
    const label = this.labelOf(disk);
    return this.#parts.fleet.holdersOf(disk).find((name) => !label || name === label.home);
  }

  #isAt(worker: string, { disk, memory }: Pick<Kept, 'disk' | 'memory'>): boolean {
    return this.homeOf(disk) === worker && (!memory || this.#shipments.has(worker, memory));
  }

  isKept({ disk, memory }: Pick<Kept, 'disk' | 'memory'>): boolean {
    return Boolean(this.labelOf(disk)?.isCurrent) && (!memory || this.#hasCopyWith(disk, memory));
  }

  /** Nothing may be running on it. */
  async keep(kept: Kept): Promise<void> {
    const { disk, memory, project, image, limits } = kept;
    if (this.isKept(kept)) return;
    // A sandbox still names that memory, so what has run since was a resume that was never acknowledged.
    if (memory && this.#hasCopyWith(disk, memory)) return this.rewind(disk);
    const home = this.homeOf(disk);
    if (home === undefined) throw this.#goneError(disk);
    // First, since a disk with a current copy counts as kept, and nothing tries again for it.
    await this.#shipments.keepImage(project, image, home);
    await allOver([this.#upload(home, kept), memory && this.#shipments.keepMemory(memory, limits, home)]);
  }

  /** Makes that worker its home. The worker has the image already. */
  async bring(worker: string, kept: Kept): Promise<void> {
    await this.awaitHome(kept.disk);
    if (this.#isAt(worker, kept)) return;
    await this.keep(kept);
    await this.#fetch(worker, kept.disk);
    if (!kept.memory) return;
    await this.removeFrom(worker, kept.memory);
    await this.#shipments.bringMemory(worker, kept.memory, kept);
  }

  /** Puts the copy in S3, which must be current, on that worker. */
  async #fetch(worker: string, disk: string): Promise<void> {
    const { above, couriers, fleet, parcels } = this.#parts;
    if (!this.labelOf(disk)?.isCurrent) throw this.#goneError(disk);
    const former = this.homeOf(disk);
    const label = this.labelOf(disk) as DiskLabel;
    if (label.home === worker) await this.#relabel(disk, { home: undefined });
    await this.removeFrom(worker, disk);
    await couriers.run(worker, (signal) =>
      above().archives.unpackDisk({ worker, project: label.project, signal }, label, parcels.read(disk, signal)),
    );
    fleet.noteStored(worker, disk);
    await this.#relabel(disk, { home: worker });
    if (former !== undefined && former !== worker) await this.#tidy(former, label);
  }

  /** Gives a worker that has its newest files, after fetching them if need be. */
  async settle(disk: string): Promise<string> {
    const [label, home] = [this.labelOf(disk), this.homeOf(disk)];
    if (home !== undefined && (this.#isReady(home) || !label?.isCurrent)) return home;
    const staying = this.#parts.fleet.members().filter(({ state, load }) => state === 'ready' && !load?.leaving);
    const [roomiest] = staying.sort((a, b) => (b.load?.freeDiskBytes ?? 0) - (a.load?.freeDiskBytes ?? 0));
    if (!label?.isCurrent) throw this.#goneError(disk);
    if (!roomiest) throw new StockadeError('unavailable', 'No worker is connected', { hint: 'Try again later.' });
    await this.#shipments.bringImage(roomiest.name, label.project, label.under);
    await this.#fetch(roomiest.name, disk);
    return roomiest.name;
  }

  /** Leaves it in S3 alone, if that copy is current. No sandbox may have a slot on it. */
  async vacate(disk: string, home = this.homeOf(disk)): Promise<boolean> {
    const label = this.labelOf(disk);
    if (!label?.isCurrent || home === undefined || label.home !== home) return false;
    await this.#relabel(disk, { home: undefined });
    await this.#tidy(home, label);
    return true;
  }

  async dropIfStale(worker: string, disk: string): Promise<void> {
    const label = this.labelOf(disk);
    if (label && label.home !== worker) await this.removeFrom(worker, disk);
  }

  /** After a change of leader, what a worker has is known only once it has joined, or is lost. */
  async awaitHome(disk: string): Promise<void> {
    const { fleet } = this.#parts;
    if (this.isKept({ disk }) || this.homeOf(disk) !== undefined) return;
    const unheard = fleet.members().filter(({ state, load }) => state === 'away' && !load);
    await Promise.all(unheard.map(({ name }) => fleet.on(name).status()));
  }

  async ranOn(disk: string): Promise<void> {
    if (this.labelOf(disk)?.isCurrent) await this.#relabel(disk, { isCurrent: false });
  }

  /** Gives up all that was written since the copy was taken. */
  rewind(disk: string): Promise<void> {
    return this.#relabel(disk, { isCurrent: true, home: undefined });
  }

  #isReady(worker: string): boolean {
    return this.#parts.fleet.members().some(({ name, state }) => name === worker && state === 'ready');
  }

  #hasCopyWith(disk: string, memory: string): boolean {
    return this.labelOf(disk)?.memory === memory && this.#parts.parcels.labelOf(memory) !== undefined;
  }

  #upload(home: string, { disk, memory, project, image: under, limits: { diskBytes } }: Kept): Promise<void> {
    const { above, couriers, fleet, parcels } = this.#parts;
    const label: DiskLabel = {
      ...{ kind: 'disk', id: disk, bytes: 0, project, under, diskBytes, memory, home },
      takenAtMs: Date.now(),
      isCurrent: true,
    };
    return couriers.run(home, (signal) =>
      above().withScratch((layer) => {
        async function* archive(signal: AbortSignal): Bytes {
          const { bytes } = await fleet.on(home).capture({ source: { stored: disk }, layer });
          label.bytes = Math.min(bytes, diskBytes);
          yield* withinReason(above().archives.pack({ worker: home, project, signal }, { layer }), label.bytes);
        }
        fleet.noteStored(home, layer);
        return parcels.write(disk, archive, () => label, signal);
      }),
    );
  }

  async #relabel(disk: string, change: Partial<DiskLabel>): Promise<void> {
    const label = this.labelOf(disk);
    if (label) await this.#parts.parcels.relabel({ ...label, ...change });
  }

  /** What cannot be deleted now goes when the worker next joins. */
  async #tidy(worker: string, { id, memory }: DiskLabel): Promise<void> {
    const { log, parcels } = this.#parts;
    if (!this.#isReady(worker)) return;
    const ids = memory && parcels.labelOf(memory) ? [memory, id] : [id];
    await Promise.all(ids.map((one) => this.removeFrom(worker, one))).catch((error) =>
      log(`the old copy of the disk ${id} is still on ${worker}`, error),
    );
  }

  async removeFrom(worker: string, id: string): Promise<void> {
    this.#parts.fleet.noteStored(worker, id, false);
    await this.#parts.fleet.on(worker).remove(id);
  }

  #goneError(disk: string): StockadeError {
    const label = this.labelOf(disk);
    if (label?.isCurrent) return unusable('it was only on a worker that is gone');
    const copy = label
      ? `Their last copy, of ${new Date(label.takenAtMs).toISOString()}, is out of date`
      : 'They had no copy';
    return new StockadeError('unavailable', `The sandbox's files are on a worker that is not connected. ${copy}`, {
      hint: 'See "stockade workers ls".',
    });
  }
}
