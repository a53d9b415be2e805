import { EventEmitter, once } from 'node:events';

/** Something whose changes others wait for. */
export class Watched {
  readonly #changes = new EventEmitter().setMaxListeners(0);

  changed(): void {
    this.#changes.emit('change');
  }

  /** Gives the function that stops observing. */
  onChange(observer: () => void): () => void {
    this.#changes.on('change', observer);
    return () => void this.#changes.off('change', observer);
  }

  async until(holds: () => unknown, signal?: AbortSignal): Promise<void> {
    while (!holds()) await once(this.#changes, 'change', { signal }).catch(() => signal?.throwIfAborted());
  }

  /** Stops waiting for `work`, which goes on, and gives undefined, as soon as `isMoot`. */
  async race<T>(work: Promise<T>, isMoot: () => unknown, signal: AbortSignal): Promise<T | undefined> {
    signal.throwIfAborted();
    const over = new AbortController();
    const moot = this.until(isMoot, AbortSignal.any([signal, over.signal])).then(() => undefined);
    return Promise.race([work, moot]).finally(() => over.abort());
  }
}
