import type { Logger } from '../core/logger.ts';
import { formatDuration } from '../core/units.ts';

const FIRST_WAIT_MS = 2000;
const LONGEST_WAIT_MS = 600_000;

/** For chores that come up at each look. One that has failed is passed over for a while, which doubles each time. */
export class Retries {
  readonly #log: Logger;
  readonly #failed = new Map<string, { waitMs: number; atMs: number }>();

  constructor(log: Logger) {
    this.#log = log;
  }

  /** `failure` names the chore in the log. */
  async attempt(failure: string, chore: () => Promise<unknown>): Promise<void> {
    const last = this.#failed.get(failure);
    if (last && Date.now() < last.atMs + last.waitMs) return;
    try {
      await chore();
      this.#failed.delete(failure);
    } catch (error) {
      const waitMs = last ? Math.min(2 * last.waitMs, LONGEST_WAIT_MS) : FIRST_WAIT_MS;
      this.#failed.set(failure, { waitMs, atMs: Date.now() });
      this.#log(`${failure}, and will be tried again in ${formatDuration(waitMs)}`, error);
    }
  }

  forget(): void {
    this.#failed.clear();
  }
}
