import type { Bytes } from '../blobs/byte-reader.ts';
import { StockadeError } from '../core/errors.ts';
import type { Image, Shown } from '../core/image.ts';
import { Semaphore } from '../core/semaphore.ts';

/** Where a workbench runs, and on whose behalf. */
export interface Errand {
  worker: string;
  project: string;
  signal: AbortSignal;
}

/** Files leave and reach a worker only as archives, through workbenches there. */
export interface Archives {
  pack(errand: Errand, show: Shown): Bytes;
  /** `bytes` is what the original took on its host's disk. */
  unpackLayer(errand: Errand, layer: { id: string; under: Image; bytes: number }, archive: Bytes): Promise<void>;
  unpackDisk(errand: Errand, disk: { id: string; under: Image; diskBytes: number }, archive: Bytes): Promise<void>;
}

/** Their workbenches are let in even when a worker is full. */
const PER_WORKER = 2;
/** Each holds some 20 MiB in the control plane. */
const IN_ALL = 16;
const PATIENCE_MS = 3_600_000;

/** Bounds the transfers that are under way. One never waits for another, so they cannot deadlock. */
export class Couriers {
  readonly #all = new Semaphore(IN_ALL);
  readonly #byWorker = new Map<string, { turns: Semaphore; users: number }>();
  readonly #running = new Set<AbortController>();
  #closed: Error | undefined;

  get isIdle(): boolean {
    return this.#byWorker.size === 0;
  }

  async run(worker: string, transfer: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const own = this.#byWorker.get(worker) ?? { turns: new Semaphore(PER_WORKER), users: 0 };
    this.#byWorker.set(worker, own);
    own.users++;
    try {
      await own.turns.run(() => this.#all.run(() => this.#begin(transfer)));
    } finally {
      if (--own.users === 0) this.#byWorker.delete(worker);
    }
  }

  close(why: Error): void {
    this.#closed = why;
    for (const transfer of this.#running) transfer.abort(why);
  }

  async #begin(transfer: (signal: AbortSignal) => Promise<void>): Promise<void> {
    if (this.#closed) throw this.#closed;
    const cancel = new AbortController();
    const overdue = new StockadeError('timeout', 'Moving the files took more than an hour');
    const timer = setTimeout(() => cancel.abort(overdue), PATIENCE_MS).unref();
    this.#running.add(cancel);
    try {
      await transfer(cancel.signal);
    } finally {
      clearTimeout(timer);
      this.#running.delete(cancel);
    }
  }
}
