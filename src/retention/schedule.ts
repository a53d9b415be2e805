import { pause } from '../audit/pause.ts';
import type { Logger } from '../core/logger.ts';

/** Does what is due, and gives the time at which more may be. Nothing that is made meanwhile may be due before then. */
export type Pass = (signal: AbortSignal) => Promise<number>;

const MIN_GAP_MS = 500;
/** Timers stand still while the host sleeps, and do not follow its clock. */
const MAX_GAP_MS = 600_000;
const MAX_BACK_OFF_MS = 60_000;

/** Runs a pass whenever it asks to be run, on one timer however many things there are to expire. */
export class Schedule {
  readonly #closing = new AbortController();
  readonly #running: Promise<void>;
  #waking = new AbortController();

  constructor(what: string, pass: Pass, log: Logger) {
    this.#running = this.#run(what, pass, log);
  }

  /** For when the periods have changed. */
  wake(): void {
    this.#waking.abort();
  }

  close(): Promise<void> {
    this.#closing.abort();
    this.wake();
    return this.#running;
  }

  async #run(what: string, pass: Pass, log: Logger): Promise<void> {
    for (let failures = 0; !this.#closing.signal.aborted; ) {
      this.#waking = new AbortController();
      let gapMs: number;
      try {
        gapMs = (await pass(this.#closing.signal)) - Date.now();
        failures = 0;
      } catch (error) {
        if (failures % 60 === 0) log(`${what} did not expire, and will be tried again`, error);
        gapMs = Math.min(1000 * 2 ** failures++, MAX_BACK_OFF_MS);
      }
      await pause(Math.min(Math.max(gapMs, MIN_GAP_MS), MAX_GAP_MS), this.#waking.signal);
    }
  }
}
