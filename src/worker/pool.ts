import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import { findRuntime, type TierProblem } from '../core/tier-runtimes.ts';
import { hasOwnKernel, type Tier } from '../core/tiers.ts';
import type { BootRequest } from './boots.ts';
import type { PoolSpec, WorkerStatus } from './seam.ts';
import type { Slot } from './slot.ts';

/** Booting a slot takes a core. So a refill waits for a lull in requests, but no longer than `PATIENCE_MS`. */
const LULL_MS = 40;
/** Starting services takes far longer, and would slow the first use of those that have just been claimed. */
const LULL_BEFORE_SERVICES_MS = 500;
const PATIENCE_MS = 1500;
const RETRY_MS = 2000;
const MAX_RETRY_MS = 60_000;

interface Shelf {
  project?: string;
  template: string;
  policy: string;
  boot: BootRequest;
  size: number;
  ready: Slot[];
  /** Whether its last slot had any. */
  hasServices?: boolean;
  /** The runtime that its slots were started on. */
  runtime?: string;
  /** Why its tier cannot be had, as it was last logged. */
  problem?: string;
  /** Why its last slot did not start, which is not logged twice running. */
  failure?: string;
  /** One whose slots do not start waits ever longer, and keeps no other waiting. */
  retry?: { atMs: number; afterMs: number };
}

export interface PoolHost {
  requestFor(pool: PoolSpec): BootRequest;
  problemWith(tier: Tier): TierProblem | undefined;
  /** Gives nothing if there is no room. */
  boot(request: BootRequest): Promise<Slot | undefined>;
  discard(slot: Slot): void;
  /** PEM: the gate's CA. */
  authority(): Promise<string>;
}

/** Booted slots that belong to nobody yet. One that is taken never comes back. */
export class Pool {
  readonly #host: PoolHost;
  readonly #log: Logger;
  #shelves = new Map<string, Shelf>();
  #lastRequestAt = 0;
  #dueAt = Infinity;
  #timer: NodeJS.Timeout | undefined;
  #timerAt = 0;
  #refilling: Promise<void> | undefined;

  constructor(host: PoolHost, log: Logger) {
    this.#host = host;
    this.#log = log;
  }

  get size(): number {
    return [...this.#shelves.values()].reduce((sum, { ready }) => sum + ready.length, 0);
  }

  /** Resolves when no slot is left that the new pools have no use for. */
  async configure(pools: PoolSpec[]): Promise<void> {
    const old = this.#shelves;
    this.#shelves = new Map();
    for (const pool of pools) {
      const { project, template, policy, size } = pool;
      const boot = this.#host.requestFor(pool);
      const shelf = this.#shelves.get(keyOf(boot)) ?? {
        ...{ project, template, boot },
        policy: policy.name,
        size: 0,
        ready: [],
      };
      shelf.size += size;
      this.#shelves.set(keyOf(boot), shelf);
    }
    await this.#refilling;
    for (const [key, { ready, runtime, problem, hasServices }] of old) {
      const shelf = this.#shelves.get(key);
      for (const slot of ready.splice(shelf?.size ?? 0)) this.#host.discard(slot);
      if (shelf) Object.assign(shelf, { ready, runtime, problem, hasServices });
    }
    this.#refillIn(LULL_MS);
  }

  has(boot: BootRequest): boolean {
    return Boolean(this.#shelves.get(keyOf(boot))?.ready.length);
  }

  /** A `workbench` gets no slot in which services have been started. */
  take(boot: BootRequest, { workbench = false }): Slot | undefined {
    const shelf = this.#shelves.get(keyOf(boot));
    if (workbench && shelf?.hasServices) return undefined;
    if (shelf) this.#followRuntime(shelf);
    const slot = shelf?.ready.shift();
    this.noteRequest();
    // Once a create has missed, waiting for a lull only makes more miss.
    if (shelf) this.#dueAt = Math.min(this.#dueAt, Date.now() + (slot ? PATIENCE_MS : 0));
    if (shelf) this.#refillIn(LULL_MS);
    return slot;
  }

  noteRequest(): void {
    this.#lastRequestAt = Date.now();
  }

  status(): WorkerStatus['pools'] {
    return [...this.#shelves.values()].map(({ project, template, policy, size, ready }) => ({
      project,
      template,
      policy,
      size,
      ready: ready.length,
    }));
  }

  /** After a refresh, no new sandbox gets the runtime that was replaced. */
  #followRuntime(shelf: Shelf): void {
    const { tier } = shelf.boot.shape;
    const runtime = hasOwnKernel(tier) ? findRuntime(tier)?.id : undefined;
    if (runtime !== shelf.runtime) for (const slot of shelf.ready.splice(0)) this.#host.discard(slot);
    shelf.runtime = runtime;
  }

  #isAvailable(shelf: Shelf): boolean {
    const { tier } = shelf.boot.shape;
    const problem = this.#host.problemWith(tier);
    if (problem && problem.cause !== shelf.problem) {
      const pool = `the pool of ${shelf.template} under the policy ${shelf.policy}`;
      this.#log(`${pool} stays empty, since the ${tier} tier is not available: ${problem.cause}. ${problem.fix}`);
    }
    shelf.problem = problem?.cause;
    return !problem;
  }

  #refillIn(delayMs: number): void {
    if (this.#refilling || (this.#timer && this.#timerAt <= Date.now() + delayMs)) return;
    clearTimeout(this.#timer);
    this.#timerAt = Date.now() + delayMs;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#refill();
    }, delayMs).unref();
  }

  #refill(): void {
    const short = [...this.#shelves.values()].filter(({ ready, size }) => ready.length < size);
    const now = Date.now();
    const due = short.filter(({ retry }) => now >= (retry?.atMs ?? 0));
    const shelf = due.sort((a, b) => a.ready.length - b.ready.length)[0];
    const lullMs = shelf?.hasServices ? LULL_BEFORE_SERVICES_MS : LULL_MS;
    if (short.length === 0) this.#dueAt = Infinity;
    else if (!shelf) this.#refillIn(RETRY_MS);
    else if (now - this.#lastRequestAt < lullMs && now < this.#dueAt) this.#refillIn(LULL_MS);
    else {
      this.#refilling = this.#stock(shelf).then((afterMs) => {
        shelf.retry = afterMs > 0 ? { atMs: Date.now() + afterMs, afterMs } : undefined;
        this.#refilling = undefined;
        this.#refillIn(0);
      });
    }
  }

  /** Gives how long the shelf is to wait for its next slot. */
  async #stock(shelf: Shelf): Promise<number> {
    const { boot, ready } = shelf;
    let slot: Slot | undefined;
    try {
      if (!this.#isAvailable(shelf)) return RETRY_MS;
      this.#followRuntime(shelf);
      const booted = await this.#host.boot(boot);
      if (!booted) return RETRY_MS;
      slot = booted;
      shelf.hasServices = booted.services.length > 0;
      await booted.warmUp(boot.shape.image, () => this.#host.authority());
      booted.onFault = (): void => {
        if (!ready.includes(booted)) return;
        ready.splice(ready.indexOf(booted), 1);
        this.#host.discard(booted);
        shelf.retry = { atMs: Date.now() + RETRY_MS, afterMs: RETRY_MS };
        this.#refillIn(RETRY_MS);
      };
      ready.push(booted);
      shelf.failure = undefined;
      return 0;
    } catch (error) {
      if (slot) this.#host.discard(slot);
      const { message } = StockadeError.from(error);
      if (message !== shelf.failure) this.#log('a slot for the warm pool did not start', error);
      shelf.failure = message;
      return Math.min(2 * (shelf.retry?.afterMs ?? RETRY_MS / 2), MAX_RETRY_MS);
    }
  }
}

function keyOf({ shape, memory }: BootRequest): string {
  return JSON.stringify([shape, memory]);
}
