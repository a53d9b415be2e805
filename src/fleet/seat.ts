import { StockadeError } from '../core/errors.ts';
import { Watched } from '../core/watched.ts';
import type { Link, WorkerFacts, WorkerLoad } from '../link/link.ts';
import type { Worker } from '../worker/seam.ts';
import type { Placement } from './placements.ts';
import type { Timing } from './timing.ts';

/** A worker as it is at one moment. */
export interface Member {
  name: string;
  facts: WorkerFacts;
  /** Unset until it has answered this leader. */
  load?: WorkerLoad;
  /** One that is `away` keeps its sandboxes, until it is back or `lost`. */
  state: 'ready' | 'away' | 'lost';
  cordoned: boolean;
  /** With those that are starting or ending. */
  sandboxes: number;
  seenAtMs: number;
}

/** All that the leader knows of the worker of one name. It outlasts links. Times without `Ms` are the monotonic clock's. */
export class Seat {
  readonly name: string;
  readonly placements = new Set<Placement>();
  /** Those whose last change it has not been sent. */
  readonly behind = new Set<Placement>();
  /** The ids of its stored files. */
  readonly stored = new Set<string>();
  /** Files to delete when it is back. */
  readonly doomed = new Set<string>();
  readonly changes = new Watched();
  facts: WorkerFacts;
  load: WorkerLoad | undefined;
  cordoned = false;
  seenAtMs = Date.now();
  link: Link | undefined;
  /** How far its link has come. From `told` on, changes go straight to it. */
  stage: 'none' | 'joining' | 'told' | 'leased' = 'none';
  isLost = false;
  /** The last leader may have started sandboxes on it of which there is no record. */
  isUnheard = false;
  /** When the last lease that it can have been given ends. */
  leaseEndsAt = 0;
  /** When it was left without a leased link. */
  absentSince = performance.now();
  /** When the renewal that it has yet to answer was sent. */
  askedAt: number | undefined;
  /** About what the starts since its last `load` take. */
  claimedBytes = 0;
  /** When it last said that it had no room. */
  fullAt = -Infinity;
  readonly #timing: Timing;

  constructor(facts: WorkerFacts, timing: Timing) {
    this.name = facts.name;
    this.facts = facts;
    this.#timing = timing;
  }

  get member(): Member {
    const { name, facts, load, cordoned, seenAtMs } = this;
    const state = this.isReady ? 'ready' : this.isLost ? 'lost' : 'away';
    return { name, facts, load, state, cordoned, sandboxes: this.placements.size, seenAtMs };
  }

  get isReady(): boolean {
    if (this.stage !== 'leased') return false;
    return this.askedAt === undefined || performance.now() - this.askedAt < this.#timing.renewEveryMs;
  }

  get isRetiring(): boolean {
    return this.cordoned || this.load?.leaving === true;
  }

  /** Set while what is sent to it arrives after all that it was told when it joined. */
  get told(): Worker | undefined {
    return this.stage === 'told' || this.stage === 'leased' ? this.link?.worker : undefined;
  }

  has(id: string): boolean {
    return this.stored.has(id) || Object.values(this.load?.builtIns ?? {}).some(({ image }) => image === id);
  }

  /** Waits briefly for one that is away. */
  async reach(): Promise<Worker> {
    if (!this.isReady) await this.until(() => this.isReady || (this.isLost && !this.link), this.#timing.patienceMs);
    if (this.isReady) return this.told as Worker;
    throw this.unreachable();
  }

  unreachable(): StockadeError {
    if (this.isLost) return new StockadeError('unavailable', `The worker ${this.name} was lost`);
    return new StockadeError('unavailable', `The worker ${this.name} is out of touch`, {
      hint: 'Try again in a moment.',
    });
  }

  /** Says whether it came to hold in time. */
  async until(holds: () => unknown, limitMs: number): Promise<boolean> {
    const patience = new AbortController();
    const timer = setTimeout(() => patience.abort(), limitMs);
    await this.changes.until(holds, patience.signal).catch(() => {});
    clearTimeout(timer);
    return Boolean(holds());
  }

  hangUp(): void {
    const { link } = this;
    if (this.stage === 'leased') this.absentSince = performance.now();
    this.link = this.askedAt = undefined;
    this.stage = 'none';
    link?.close();
    this.changes.changed();
  }
}
