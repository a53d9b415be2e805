import type { Logger } from '../core/logger.ts';
import { scrub } from '../store/scrub.ts';
import type { Store } from '../store/store.ts';

/** A scrub waits for the disk, so it waits for a lull in deletions, though not for ever. */
const LULL_MS = 2000;
const MAX_DELAY_MS = 60_000;

/** Clears the database's files of what deleted sandboxes and templates left there: metadata, and sealed variables. */
export class Scrubber {
  readonly #store: Store;
  readonly #log: Logger;
  #timer: NodeJS.Timeout | undefined;
  #wantedSince = 0;
  #latest: Promise<unknown> = Promise.resolve();

  constructor(store: Store, log: Logger) {
    this.#store = store;
    this.#log = log;
  }

  soon(): void {
    if (!this.#timer) {
      this.#wantedSince = performance.now();
      this.#timer = setTimeout(() => this.#quietly(), LULL_MS).unref();
    } else if (performance.now() - this.#wantedSince < MAX_DELAY_MS - LULL_MS) this.#timer.refresh();
  }

  now(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const scrubbed = scrub(this.#store, ['sandboxes', 'sessions', 'templates']);
    this.#latest = scrubbed.catch(() => {});
    return scrubbed;
  }

  async close(): Promise<void> {
    await (this.#timer ? this.#quietly() : this.#latest);
  }

  #quietly(): Promise<void> {
    return this.now().catch((error) => this.#log('the database was not scrubbed', error));
  }
}
