import { statfsSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { isDeepStrictEqual } from 'node:util';
import { StockadeError } from '../core/errors.ts';
import { instancePaths } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';
import { readJsonFile, writeJsonFile } from '../core/json-file.ts';
import type { Logger } from '../core/logger.ts';
import { identify, isAlive, type ProcessIdentity } from '../core/process-identity.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Cgroups } from './cgroups.ts';
import { favour } from './process.ffi.ts';
import type { JailerReplies, JailerRequest, SlotLimits } from './requests.ts';
import type { SlotBuilder } from './slot-builder.ts';

/** A live server ends its sandboxes itself, and records why. The jailer steps in only after this. */
const DEADLINE_GRACE_MS = 2000;

/** Saved beside the slot, for the next jailer. */
interface SlotRecord {
  agent: ProcessIdentity;
  limits: SlotLimits;
  /** Set once the slot is claimed. */
  deadlineMs?: number;
}

/** The slots of one instance, from their making to the end of their clean-up. */
export class Slots {
  readonly #dir: string;
  readonly #builder: SlotBuilder;
  readonly #cgroups: Cgroups;
  readonly #log: Logger;
  readonly #live = new Map<string, { record: SlotRecord; disk?: number }>();
  /** Leaves processors, and threads of ours, for requests when many slots end at once. */
  readonly #cleanUps = new Semaphore(Math.min(Math.ceil(availableParallelism() / 2), 6));
  readonly #inFlight = new Set<Promise<unknown>>();

  /** Takes over the sandboxes that are running, and sweeps up everything else. */
  constructor(instance: string, builder: SlotBuilder, cgroups: Cgroups, log: Logger) {
    this.#dir = instancePaths(instance).slots;
    this.#builder = builder;
    this.#cgroups = cgroups;
    this.#log = log;
    for (const slot of builder.traces()) {
      const record = readJsonFile<SlotRecord>(this.#recordPath(slot));
      if (record && isAlive(record.agent)) this.#live.set(slot, { record });
      else this.#dismantle(slot);
    }
  }

  get idle(): boolean {
    return this.#live.size === 0 && this.#inFlight.size === 0;
  }

  create({ shape, limits, spare }: JailerRequest<'create'>): Promise<JailerReplies['create']> {
    const slot = randomHex(12);
    const building = async (): Promise<{ slot: string }> => {
      try {
        const { pid, disk } = await this.#builder.build(slot, shape, limits);
        // The agent has yet to boot, which is most of the work.
        if (spare) this.#cgroups.giveWay(slot);
        const record = { agent: identify(pid), limits };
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

  claim({ slot, limits, deadlineMs }: JailerRequest<'claim'>): undefined {
    const record = this.#record(slot);
    if (record.deadlineMs === undefined) {
      this.#cgroups.takeTurns(slot);
      if (isAlive(record.agent)) favour(record.agent.pid);
    }
    if (!isDeepStrictEqual(limits, record.limits)) this.#cgroups.limit(slot, limits);
    writeJsonFile(this.#recordPath(slot), Object.assign(record, { limits, deadlineMs }));
  }

  /** When this returns, the slot's processes have been killed. The rest is cleaned up in the background. */
  destroy({ slot }: JailerRequest<'destroy'>): undefined {
    if (this.#live.has(slot)) this.#dismantle(slot);
  }

  /** Like `destroy`, for when the host needs the room at once. */
  evict(slot: string): void {
    if (this.#live.has(slot)) this.#dismantle(slot, { urgent: true });
  }

  freeze({ slot, frozen }: JailerRequest<'freeze'>): undefined {
    this.#record(slot);
    this.#cgroups.setFrozen(slot, frozen);
  }

  list(): JailerReplies['list'] {
    return [...this.#live].map(([slot, { record }]) => ({ slot, alive: isAlive(record.agent) }));
  }

  disk({ slot }: JailerRequest<'disk'>): JailerReplies['disk'] {
    const { blocks, bfree, bavail, bsize, ffree } = statfsSync(`/proc/${this.#record(slot).agent.pid}/root`);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize, freeFiles: ffree };
  }

  agents(): { slot: string; pid: number }[] {
    return [...this.#live].map(([slot, { record }]) => ({ slot, pid: record.agent.pid }));
  }

  /** What each slot's disk takes on the host. */
  footprints(): Record<string, number> {
    return Object.fromEntries(
      [...this.#live.keys()].map((slot) => [slot, statSync(this.#builder.diskPath(slot)).blocks * 512]),
    );
  }

  async settle(): Promise<undefined> {
    while (this.#inFlight.size > 0) await Promise.allSettled(this.#inFlight);
  }

  /** Ends slots that are past their deadline and, with no server, those that nobody will come back for. */
  sweep({ abandoned }: { abandoned: boolean }): void {
    for (const [slot, { record }] of this.#live) {
      const { deadlineMs, agent } = record;
      const expired = deadlineMs !== undefined && Date.now() > deadlineMs + DEADLINE_GRACE_MS;
      if (expired || (abandoned && (deadlineMs === undefined || !isAlive(agent)))) this.#dismantle(slot);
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

  #record(slot: string): SlotRecord {
    const live = this.#live.get(slot);
    if (!live) throw new StockadeError('sandbox_gone', 'The sandbox has ended');
    return live.record;
  }

  #recordPath(slot: string): string {
    return `${this.#dir}/${slot}/record.json`;
  }
}
