/** Runs the tasks of each key one at a time, in the order in which they came. Callers bound the queue. */
export class Turns<Key> {
  readonly #last = new Map<Key, Promise<unknown>>();

  isBusy(key: Key): boolean {
    return this.#last.has(key);
  }

  /** With nothing ahead of it, the task begins before this returns. */
  run<T>(key: Key, task: () => Promise<T>): Promise<T> {
    const result = this.#last.get(key)?.then(task) ?? task();
    const forget = (): boolean => this.#last.get(key) === over && this.#last.delete(key);
    const over: Promise<unknown> = result.then(forget, forget);
    this.#last.set(key, over);
    return result;
  }
}
