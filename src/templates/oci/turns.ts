import { once } from 'node:events';

/** Lets one task of each key run at a time. */
export class Turns {
  readonly #running = new Map<string, Promise<unknown>>();

  async take<T>(key: string, signal: AbortSignal, onWait: () => void, task: () => Promise<T>): Promise<T> {
    if (this.#running.has(key)) {
      onWait();
      const aborted = signal.aborted || once(signal, 'abort');
      while (this.#running.has(key)) {
        await Promise.race([this.#running.get(key), aborted]);
        signal.throwIfAborted();
      }
    }
    const running = task().finally(() => this.#running.delete(key));
    this.#running.set(
      key,
      running.catch(() => {}),
    );
    return running;
  }
}
