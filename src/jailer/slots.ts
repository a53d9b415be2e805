import { statfsSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { StockadeError } from '../core/errors.ts';
import { instancePaths } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';
import { readJsonFile, writeJsonFile } from '../core/json-file.ts';
import type { Logger } from '../core/logger.ts';
import { identify, isAlive, type ProcessIdentity } from '../core/process-identity.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Cgroups } from './cgroups.ts';
import type { Disk, Disks } from './disks.ts';
import { favour } from './process.ffi.ts';
import type { JailerReplies, JailerRequest, SlotLimits } from './requests.ts';
import type { Shelf } from './shelf.ts';
import type { SlotBuilder } from './slot-builder.ts';

/** A live server ends its sandboxes itself, and records why. The jailer steps in only after this. */
const DEADLINE_GRACE_MS = 2000;
/** A sandbox that is resumed sooner finds its files still cached. */
const RECLAIM_AFTER_MS = 5000;
const FREEZE_PATIENCE_MS = { forRest: 5000, forCopy: 20 };

/** Saved beside the slot, for the next jailer. */
interface SlotRecord {
  agent: ProcessIdentity;
  limits: SlotLimits;
  /** The files of the volumes that it can write to. */
  volumes: string[];
  /** It has a volume, through a socket on which it can hand its open files to another sandbox. */
  hasPeers?: boolean;
  /** Set once the slot is claimed. */
  deadlineMs?: number | null;
  freezeAtDeadline?: boolean;
  frozen?: boolean;
}

interface LiveSlot {
  record: SlotRecord;
  disk?: number;
  /** Its processes are stopped for a copy of its disk, whatever its record says. */
  copying?: boolean;
  /** When to take back its memory, if it is still frozen then. */
  reclaimAt?: number;
}

export interface SlotsParts {
  instance: string;
  builder: SlotBuilder;
  cgroups: Cgroups;
  disks: Disks;
  shelf: Shelf;
  log: Logger;
}

/** The slots of one instance, from their making to the end of their clean-up. */
export class Slots {
  readonly #dir: string;
  readonly #builder: SlotBuilder;
  readonly #cgroups: Cgroups;
  readonly #disks: Disks;
  readonly #shelf: Shelf;
  readonly #log: Logger;
  readonly #live = new Map<string, LiveSlot>();
  /** Leaves processors, and threads of ours, for requests when many slots end at once. */
  readonly #cleanUps = new Semaphore(Math.min(Math.ceil(availableParallelism() / 2), 6));
  readonly #inFlight = new Set<Promise<unknown>>();

  /** Takes over the sandboxes that are running, and sweeps up everything else. */
  constructor({ instance, builder, cgroups, disks, shelf, log }: SlotsParts) {
    this.#disks = disks;
    this.#shelf = shelf;
    this.#dir = instancePaths(instance).slots;
    this.#builder = builder;
    this.#cgroups = cgroups;
    this.#log = log;
    for (const slot of builder.traces()) {
      const record = readJsonFile<SlotRecord>(this.#recordPath(slot));
      if (!record || !isAlive(record.agent)) {
        this.#dismantle(slot);
        continue;
      }
      this.#live.set(slot, { record });
      // The last jailer may have died in the middle of a copy, or of a claim.
      this.#cgroups.setFrozen(slot, record.frozen ?? false);
    }
  }

  get idle(): boolean {
    return this.#live.size === 0 && this.#inFlight.size === 0;
  }

  create(request: JailerRequest<'create'>): Promise<JailerReplies['create']> {
    const { shape, limits, spare } = request;
    const slot = randomHex(12);
    const building = async (): Promise<{ slot: string }> => {
      try {
        const { pid, disk } = await this.#builder.build(slot, request);
        // The agent has yet to boot, which is most of the work.
        if (spare) this.#cgroups.giveWay(slot);
        const volumes = shape.volumes.flatMap(({ volume, readOnly }) =>
          'stored' in volume && !readOnly ? this.#shelf.find(volume.stored, 'volume') : [],
        );
        const record = { agent: identify(pid), limits, volumes, hasPeers: shape.volumes.length > 0 };
        this.#live.set(slot, { record, disk });
        writeJsonFile(this.#recordPath(slot), record);
        return { slot };
      } catch (error) {
        this.#dismantle(slot);
        throw error;
      }
    };
    return this.#track(building());
  }

  claim({ slot, keepAs, ...terms }: JailerRequest<'claim'>): undefined {
    const { record, copying } = this.#find(slot);
    const { limits, frozen } = terms;
    if (record.deadlineMs === undefined) {
      this.#cgroups.takeTurns(slot);
      if (isAlive(record.agent)) favour(record.agent.pid);
    }
    if (!isDeepStrictEqual(limits, record.limits)) this.#cgroups.limit(slot, limits);
    if (keepAs) this.#shelf.keep(this.#builder.diskPath(slot), keepAs);
    if (frozen !== (record.frozen ?? false) && !copying) this.#cgroups.setFrozen(slot, frozen);
    writeJsonFile(this.#recordPath(slot), Object.assign(record, terms));
  }

  async rest({ slot }: JailerRequest<'rest'>): Promise<undefined> {
    const live = this.#find(slot);
    await this.#hasFrozen(slot, FREEZE_PATIENCE_MS.forRest);
    await this.#track(Promise.all([this.#disks.sync(this.#diskOf(slot)), this.#shelf.syncNames()]));
    live.reclaimAt = Date.now() + RECLAIM_AFTER_MS;
  }

  capture({ source, layer }: JailerRequest<'capture'>): Promise<JailerReplies['capture']> {
    const disk =
      'slot' in source ? this.#diskOf(source.slot) : { path: this.#shelf.find(source.stored, 'disk', 'volume') };
    return this.#track(this.#shelf.capture(disk, layer));
  }

  /** When this returns, the slot's processes have been killed. The rest is cleaned up in the background. */
  destroy({ slot }: JailerRequest<'destroy'>): undefined {
    if (this.#live.has(slot)) this.#dismantle(slot);
  }

  /** Like `destroy`, for when the host needs the room at once. */
  evict(slot: string): void {
    if (this.#live.has(slot)) this.#dismantle(slot, { urgent: true });
  }

  list(): JailerReplies['list'] {
    return [...this.#live].map(([slot, { record }]) => ({ slot, alive: isAlive(record.agent) }));
  }

  disk({ slot }: JailerRequest<'disk'>): JailerReplies['disk'] {
    const { blocks, bfree, bavail, bsize, ffree } = statfsSync(`/proc/${this.#find(slot).record.agent.pid}/root`);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize, freeFiles: ffree };
  }

  agents(): { slot: string; pid: number; frozen?: boolean }[] {
    return [...this.#live].map(([slot, { record }]) => ({ slot, pid: record.agent.pid, frozen: record.frozen }));
  }

  /** What each slot's disk, and the volumes that it can write to, take on the host. A frozen one writes nothing. */
  footprints(): Record<string, number> {
    const bytesOf = (path: string): number => (statSync(path, { throwIfNoEntry: false })?.blocks ?? 0) * 512;
    return Object.fromEntries(
      [...this.#live]
        .filter(([, { record }]) => !record.frozen)
        .map(([slot, { record }]) => [
          slot,
          [this.#builder.diskPath(slot), ...record.volumes].reduce((sum, path) => sum + bytesOf(path), 0),
        ]),
    );
  }

  async settle(): Promise<undefined> {
    while (this.#inFlight.size > 0) await Promise.allSettled(this.#inFlight);
  }

  /** Ends or freezes slots that are past their deadline and, with no server, ends those that nobody will come back for. */
  sweep({ abandoned }: { abandoned: boolean }): void {
    for (const [slot, live] of this.#live) {
      const { deadlineMs, freezeAtDeadline, frozen, agent, limits } = live.record;
      const expired = Date.now() > (deadlineMs ?? Infinity) + DEADLINE_GRACE_MS;
      if ((expired && !freezeAtDeadline) || (abandoned && (deadlineMs === undefined || !isAlive(agent)))) {
        this.#dismantle(slot);
      } else if (expired) {
        this.claim({ slot, limits, deadlineMs: null, freezeAtDeadline: true, frozen: true });
        this.rest({ slot }).catch((error) => this.#log(`the disk of slot ${slot} was not synced`, error));
      } else if (Date.now() > (live.reclaimAt ?? Infinity)) {
        live.reclaimAt = undefined;
        if (frozen) void this.#cleanUps.run(() => this.#cgroups.reclaim(slot));
      }
    }
  }

  #dismantle(slot: string, { urgent = false } = {}): void {
    const disk = this.#live.get(slot)?.disk;
    this.#cgroups.giveWay(slot);
    this.#cgroups.kill(slot);
    this.#live.delete(slot);
    const report = (error: unknown): void => this.#log(`slot ${slot} was not cleaned up`, error);
    const cleanUp = (): Promise<void> => this.#builder.dismantle(slot, disk);
    // A slot that would not halt waits apart too, so that it holds up no other.
    const halted = this.#builder.halt(slot, disk).then(() => true, report);
    this.#track(halted.then((done) => (done && !urgent ? this.#cleanUps.run(cleanUp) : cleanUp())).catch(report));
  }

  #track<T>(work: Promise<T>): Promise<T> {
    const forget = (): boolean => this.#inFlight.delete(work);
    this.#inFlight.add(work);
    work.then(forget, forget);
    return work;
  }

  #find(slot: string): LiveSlot {
    const live = this.#live.get(slot);
    if (!live) throw new StockadeError('sandbox_gone', 'The sandbox has ended');
    return live;
  }

  #diskOf(slot: string): Disk {
    return {
      path: this.#builder.diskPath(slot),
      filesystem: this.#find(slot).disk,
      whileStopped: (task) => this.#whileStopped(slot, task),
    };
  }

  async #whileStopped(slot: string, task: () => Promise<void>): Promise<boolean> {
    const live = this.#live.get(slot);
    if (!live || live.record.hasPeers) return false;
    live.copying = true;
    try {
      this.#cgroups.setFrozen(slot, true);
      if (!(await this.#hasFrozen(slot, FREEZE_PATIENCE_MS.forCopy))) return false;
      await task();
      // A process that is killed closes its files, which can change the disk.
      return this.#live.has(slot) && this.#cgroups.hasFrozen(slot);
    } finally {
      live.copying = false;
      if (this.#live.has(slot)) this.#cgroups.setFrozen(slot, live.record.frozen ?? false);
    }
  }

  async #hasFrozen(slot: string, patienceMs: number): Promise<boolean> {
    for (const giveUpAt = Date.now() + patienceMs; this.#live.has(slot) && Date.now() < giveUpAt; await sleep(1)) {
      if (this.#cgroups.hasFrozen(slot)) return true;
    }
    return false;
  }

  #recordPath(slot: string): string {
    return `${this.#dir}/${slot}/record.json`;
  }
}
