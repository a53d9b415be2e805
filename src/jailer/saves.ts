import { StockadeError, tolerating } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { KernelTier } from '../core/tiers.ts';
import { within } from '../core/time-limit.ts';
import { Turns } from '../core/turns.ts';
import { MiB } from '../core/units.ts';
import { groupOf } from './cgroup-layout.ts';
import type { CgroupMeter } from './cgroup-meter.ts';
import type { Cgroups } from './cgroups.ts';
import type { Disks } from './disks.ts';
import type { LiveSlot } from './live-slot.ts';
import type { Makings } from './memory-fit.ts';
import type { JailerReplies, JailerRequest } from './requests.ts';
import type { KernelRuntime } from './runtime.ts';
import type { Shelf } from './shelf.ts';
import type { SlotBuilder } from './slot-builder.ts';

const ROUSED_MS = 30_000;
const RUNTIME_PATIENCE_MS = 20_000;
const SLOWEST_SAVE_BYTES_PER_SECOND = 10 * MiB;
/** For a runtime's own work beside a guest that is at its limit. Root writes the files, and so is charged for their cache. */
const HEADROOM_BYTES = 64 * MiB;

export interface SavesParts {
  instance: string;
  builder: SlotBuilder;
  cgroups: Cgroups;
  meter: CgroupMeter;
  disks: Disks;
  shelf: Shelf;
  log: Logger;
}

/** Stops guests to store their memory, and sees to it that they carry on. */
export class Saves {
  readonly #parts: SavesParts;
  readonly #turns = new Turns<LiveSlot>();

  constructor(parts: SavesParts) {
    this.#parts = parts;
  }

  rouse(live: LiveSlot, roused: boolean): Promise<undefined> {
    return this.#turns.run(live, async (): Promise<undefined> => {
      if (roused) await this.#carryOn(live);
      live.rouseUntil(roused ? Date.now() + ROUSED_MS : 0);
    });
  }

  save(live: LiveSlot, request: JailerRequest<'save'>): Promise<JailerReplies['save']> {
    return this.#turns.run(live, async () => {
      try {
        // The last jailer may have died with this request in hand.
        await this.#carryOn(live);
        return await this.#save(live, request);
      } catch (error) {
        await this.#parts.shelf.memories.discard(request.memory);
        throw error;
      } finally {
        if (isStranded(live)) await this.#carryOn(live).catch((error) => this.#report(live, error));
        live.rouseUntil(0);
      }
    });
  }

  /** Lets a guest carry on that is stopped for no reason: its pause was undone, or its save was cut short. */
  release(live: LiveSlot): Promise<void> | undefined {
    if (!isStranded(live) || this.#turns.isBusy(live)) return undefined;
    return this.#turns.run(live, () => this.#carryOn(live).finally(() => live.rouseUntil(0)));
  }

  async #save(live: LiveSlot, { memory, files, fleeting }: JailerRequest<'save'>): Promise<JailerReplies['save']> {
    const { shelf, disks } = this.#parts;
    const makings = makingsOf(live);
    const { shape } = makings;
    if ('disk' in files) {
      if (!shelf.isKept(live.disk.path, files.disk)) throw new StockadeError('conflict', 'That is not its kept disk');
      const memoryBytes = await this.#store(live, memory, { ...makings, ...files });
      void shelf.memories.flush(memory);
      await Promise.all([disks.sync(live.disk), shelf.syncNames(), shelf.seals.set(files.disk, memory)]);
      if (!live.record.frozen) throw new StockadeError('conflict', 'The sandbox is not paused');
      live.update({ stopped: files });
      return { memoryBytes, layerBytes: 0 };
    }
    const image = { ...shape.image, layers: [...shape.image.layers, files.layer] };
    const memoryBytes = await this.#store(live, memory, { ...makings, shape: { ...shape, image } });
    // One that an earlier try has left is of another moment.
    await shelf.remove(files.layer);
    const whileStopped = (task: () => Promise<void>): Promise<boolean> => task().then(() => true);
    const { bytes } = await shelf.capture({ ...live.disk, whileStopped }, files.layer);
    // Its death closes its files, which can change the disk.
    live.update({});
    if (!fleeting) void shelf.memories.flush(memory);
    return { memoryBytes, layerBytes: bytes };
  }

  #store(live: LiveSlot, memory: string, about: Makings & { disk?: string }): Promise<number> {
    const { instance, shelf, meter, cgroups } = this.#parts;
    const runtime = this.#runtimeOf(live);
    const { usedBytes } = meter.memory(groupOf(instance, live.id));
    const usual = runtime.hostLimits(live.record.limits);
    const save = async (directory: string): Promise<void> => {
      live.update({ stopped: {} });
      live.rouseUntil(Infinity);
      cgroups.limit(live.id, {
        ...usual,
        cpus: Math.max(usual.cpus, 2),
        memoryBytes: usual.memoryBytes + HEADROOM_BYTES,
      });
      const limitMs = RUNTIME_PATIENCE_MS + 1000 * Math.ceil(usedBytes / SLOWEST_SAVE_BYTES_PER_SECOND);
      await live.whileAlive(within(limitMs, 'Storing it', runtime.save(live.id, directory)));
    };
    return shelf.withRoom(usedBytes, () => shelf.memories.draft(memory, about, save));
  }

  async #carryOn(live: LiveSlot): Promise<void> {
    const { stopped } = live.record;
    if (!stopped || live.hasEnded) return;
    const { shelf, cgroups } = this.#parts;
    const runtime = this.#runtimeOf(live);
    if (stopped.disk) await shelf.seals.break(stopped.disk);
    live.rouseUntil(Date.now() + ROUSED_MS);
    await live.whileAlive(within(RUNTIME_PATIENCE_MS, 'Letting it carry on', runtime.carryOn(live.id)));
    // A guest that has grown into the headroom keeps it, which it can do only once.
    tolerating(['EBUSY'], () => cgroups.limit(live.id, runtime.hostLimits(live.record.limits)));
    live.update({ stopped: undefined });
  }

  #runtimeOf(live: LiveSlot): KernelRuntime {
    return this.#parts.builder.runtimes[makingsOf(live).shape.tier as KernelTier];
  }

  #report({ id, hasEnded }: LiveSlot, error: unknown): void {
    if (!hasEnded) this.#parts.log(`slot ${id} has not yet carried on`, error);
  }
}

function isStranded({ record: { stopped, frozen } }: LiveSlot): boolean {
  return stopped !== undefined && !(stopped.disk && frozen);
}

function makingsOf({ record }: LiveSlot): Makings {
  if (record.makings) return record.makings;
  throw new StockadeError('unsupported', "A container's memory cannot be stored");
}
