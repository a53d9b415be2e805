import type { Logger } from '../core/logger.ts';
import type { SlotShape } from '../jailer/requests.ts';
import type { Limits } from '../policy/policy.ts';
import type { PoolSpec, WorkerStatus } from './seam.ts';
import type { Slot } from './slot.ts';

/** Booting a slot takes a core. So a refill waits for a lull in requests, but no longer than `PATIENCE_MS`. */
const LULL_MS = 40;
const PATIENCE_MS = 1500;
const RETRY_MS = 2000;

interface Shelf {
  project?: string;
  template: string;
  policy: string;
  shape: SlotShape;
  limits: Limits;
  size: number;
  ready: Slot[];
}

export interface PoolHost {
  shapeOf(pool: PoolSpec): SlotShape;
  hasRoom(): boolean;
  boot(shape: SlotShape, limits: Limits): Promise<Slot>;
  discard(slot: Slot): void;
}

/** Booted slots that belong to nobody yet. One that is taken never comes back. */
export class Pool {
  readonly #host: PoolHost;
  readonly #log: Logger;
  #shelves = new Map<string, Shelf>();
  #lastRequestAt = 0;
  #dueAt = Infinity;
  #timer: NodeJS.Timeout | undefined;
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
      const { project, template, policy, limits, size } = pool;
      const shape = this.#host.shapeOf(pool);
      const shelf = this.#shelves.get(keyOf(shape)) ?? {
        ...{ project, template, shape, limits },
        policy: policy.name,
        size: 0,
        ready: [],
      };
      shelf.size += size;
      this.#shelves.set(keyOf(shape), shelf);
    }
    await this.#refilling;
    for (const [key, { ready }] of old) {
      const shelf = this.#shelves.get(key);
      for (const slot of ready.splice(shelf?.size ?? 0)) this.#host.discard(slot);
      if (shelf) shelf.ready = ready;
    }
    this.#refillIn(LULL_MS);
  }

  take(shape: SlotShape): Slot | undefined {
    const shelf = this.#shelves.get(keyOf(shape));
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

  #refillIn(delayMs: number): void {
    if (this.#timer || this.#refilling) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#refill();
    }, delayMs).unref();
  }

  #refill(): void {
    const short = [...this.#shelves.values()].filter(({ ready, size }) => ready.length < size);
    const shelf = short.sort((a, b) => a.ready.length - b.ready.length)[0];
    const now = Date.now();
    if (!shelf) this.#dueAt = Infinity;
    else if (now - this.#lastRequestAt < LULL_MS && now < this.#dueAt) this.#refillIn(LULL_MS);
    else if (!this.#host.hasRoom()) this.#refillIn(RETRY_MS);
    else {
      this.#refilling = this.#stock(shelf).then((stocked) => {
        this.#refilling = undefined;
        this.#refillIn(stocked ? 0 : RETRY_MS);
      });
    }
  }

  async #stock({ shape, limits, ready }: Shelf): Promise<boolean> {
    let slot: Slot | undefined;
    try {
      const booted = await this.#host.boot(shape, limits);
      slot = booted;
      await booted.warmUp(shape.image);
      booted.onFault = (): void => {
        if (!ready.includes(booted)) return;
        ready.splice(ready.indexOf(booted), 1);
        this.#host.discard(booted);
        this.#refillIn(RETRY_MS);
      };
      ready.push(booted);
      return true;
    } catch (error) {
      if (slot) this.#host.discard(slot);
      this.#log('a slot for the warm pool did not start', error);
      return false;
    }
  }
}

function keyOf(shape: SlotShape): string {
  return JSON.stringify(shape);
}
