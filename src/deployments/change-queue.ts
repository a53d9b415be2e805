import { StockadeError } from '../core/errors.ts';
import { Turns } from '../core/turns.ts';
import type { Watcher } from './parts.ts';

const MAX_PENDING = 16;

/** Orders the changes of each deployment, which it knows by its label. */
export class ChangeQueue {
  readonly #turns = new Turns<string>();
  readonly #pending = new Map<AbortController, { label: string; over?: Promise<unknown> }>();

  /** For the whole of a change, most of which needs no turn. The watcher that it hands on is also cancelled by `preempt` and `close`. */
  async admit<T>(label: string, watcher: Watcher, change: (watcher: Watcher) => Promise<T>): Promise<T> {
    if (this.#of(label).length >= MAX_PENDING) {
      const message = `${MAX_PENDING} changes of this deployment are already under way`;
      throw new StockadeError('exhausted', message, { hint: 'Wait for them.' });
    }
    const cancel = new AbortController();
    const pending = { label, over: undefined as Promise<T> | undefined };
    this.#pending.set(cancel, pending);
    try {
      pending.over = change({ ...watcher, signal: AbortSignal.any([watcher.signal, cancel.signal]) });
      return await pending.over;
    } finally {
      this.#pending.delete(cancel);
    }
  }

  inTurn<T>(label: string, { signal }: Watcher, task: () => Promise<T>): Promise<T> {
    return this.#turns.run(label, async () => {
      signal.throwIfAborted();
      return task();
    });
  }

  /** Cancels all that are under way, and takes the next turn. */
  preempt(label: string, why: string, task: () => Promise<void>): Promise<void> {
    for (const cancel of this.#of(label)) cancel.abort(new StockadeError('conflict', why));
    return this.#turns.run(label, task);
  }

  async close(): Promise<void> {
    for (const cancel of this.#pending.keys()) cancel.abort(new StockadeError('unavailable', 'The server is stopping'));
    await Promise.allSettled([...this.#pending.values()].map(({ over }) => over));
  }

  #of(label: string): AbortController[] {
    return [...this.#pending].flatMap(([cancel, pending]) => (pending.label === label ? cancel : []));
  }
}
