import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { writeJsonFile } from '../core/json-file.ts';
import type { ProcessIdentity } from '../core/process-identity.ts';
import type { Cgroups } from './cgroups.ts';
import type { Disk } from './disks.ts';
import type { Lease } from './lease.ts';
import type { Makings } from './memory-fit.ts';
import type { SlotLimits } from './requests.ts';

const COPY_PATIENCE_MS = 20;

/** Saved beside the slot, for the next jailer. */
export interface SlotRecord {
  /** The process with which the guest ends. Only in a container is that the agent itself. */
  agent: ProcessIdentity;
  /** The guest's. The cgroup's may be higher. */
  limits: SlotLimits;
  /** The files of the volumes that it can write to. */
  volumes: string[];
  /** It has a volume, through a socket on which it can hand its open files to another sandbox. */
  hasPeers?: boolean;
  /** Set if it has a kernel of its own. */
  makings?: Makings;
  /** Nobody loses anything if it ends before it is claimed. */
  expendable?: boolean;
  /** It was made for a warm pool. */
  spare?: boolean;
  /** Set once the slot is claimed. */
  deadlineMs?: number | null;
  freezeAtDeadline?: boolean;
  frozen?: boolean;
  /** Its runtime may be holding it still. With `disk`, that is to last, since its memory has been stored with that disk. */
  stopped?: { disk?: string };
}

export interface SlotPlace {
  id: string;
  recordPath: string;
  diskPath: string;
  cgroups: Cgroups;
  lease: Lease;
}

/** A slot that has processes: its record, and whether they run. */
export class LiveSlot {
  readonly id: string;
  readonly record: SlotRecord;
  /** A descriptor on its disk, if this jailer has made it. */
  readonly filesystem: number | undefined;
  /** When to take back its memory, if it is still frozen then. */
  reclaimAt: number | undefined;
  readonly #place: SlotPlace;
  readonly #waiting = new Set<(error: Error) => void>();
  #hasEnded = false;
  /** These two overrule its record, and end with this jailer. */
  #copying = false;
  #rousedUntil = 0;
  #isFrozen: boolean | undefined = false;

  constructor(place: SlotPlace, record: SlotRecord, filesystem?: number) {
    this.id = place.id;
    this.#place = place;
    this.record = record;
    this.filesystem = filesystem;
  }

  get disk(): Disk {
    return {
      path: this.#place.diskPath,
      filesystem: this.filesystem,
      whileStopped: (task) => this.#whileStopped(task),
    };
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  update(change: Partial<SlotRecord>): void {
    if (this.#hasEnded) throw ended();
    this.#setFrozen(change.frozen ?? this.record.frozen);
    writeJsonFile(this.#place.recordPath, Object.assign(this.record, change));
  }

  /** The last jailer may have died in the middle of a copy, a save or a claim. */
  takeOver(): void {
    this.#isFrozen = undefined;
    this.#setFrozen();
  }

  /** Call when the lease has lapsed, or holds again. */
  followLease(): void {
    this.#setFrozen();
  }

  /** Lets it run until then, even if it is frozen. */
  rouseUntil(atMs: number): void {
    this.#rousedUntil = atMs;
    this.#setFrozen();
  }

  /** Call now and then. */
  checkTime(): void {
    if (this.#rousedUntil > 0 && Date.now() > this.#rousedUntil) this.rouseUntil(0);
  }

  async hasFrozen(patienceMs: number): Promise<boolean> {
    for (const giveUpAt = Date.now() + patienceMs; !this.#hasEnded && Date.now() < giveUpAt; await sleep(1)) {
      if (this.#place.cgroups.hasFrozen(this.id)) return true;
    }
    return false;
  }

  /** Stops waiting for `work` when the slot ends. */
  whileAlive<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#waiting.add(reject);
      work.then(resolve, reject).finally(() => this.#waiting.delete(reject));
    });
  }

  end(): void {
    this.#hasEnded = true;
    for (const reject of this.#waiting) reject(ended());
  }

  async #whileStopped(task: () => Promise<void>): Promise<boolean> {
    if (this.#hasEnded || this.record.hasPeers) return false;
    this.#copying = true;
    try {
      this.#setFrozen();
      if (!(await this.hasFrozen(COPY_PATIENCE_MS))) return false;
      await task();
      // A process that is killed closes its files, which can change the disk.
      return !this.#hasEnded && this.#place.cgroups.hasFrozen(this.id);
    } finally {
      this.#copying = false;
      this.#setFrozen();
    }
  }

  #isUnleased(): boolean {
    return this.record.deadlineMs !== undefined && this.#place.lease.hasLapsed;
  }

  #setFrozen(onRecord = this.record.frozen ?? false): void {
    const frozen = this.#copying || this.#isUnleased() || (onRecord && this.#rousedUntil === 0);
    if (frozen !== this.#isFrozen && !this.#hasEnded) this.#place.cgroups.setFrozen(this.id, frozen);
    this.#isFrozen = frozen;
  }
}

export function ended(): StockadeError {
  return new StockadeError('sandbox_gone', 'The sandbox has ended');
}
