/** Runs a task one at a time. A run begins after it was asked for, and all who ask meanwhile share it. */
export class SharedRun {
  readonly #task: () => Promise<void>;
  #last: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;

  constructor(task: () => Promise<void>) {
    this.#task = task;
  }

  get isDue(): boolean {
    return this.#next !== undefined;
  }

  run(): Promise<void> {
    if (this.#next) return this.#next;
    this.#next = this.#last.then(() => {
      this.#next = undefined;
      return this.#task();
    });
    this.#last = this.#next.catch(() => {});
    return this.#next;
  }
}
