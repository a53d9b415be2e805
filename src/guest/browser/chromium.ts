import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../../core/errors.ts';
import type { ServiceParts } from '../services.ts';
import { browserPath, hasPage, openPage } from './devtools.ts';
import { lastWords, launch, settingsOf } from './launch.ts';

const MIN_POLL_MS = 10;
/** An emulated guest is this slow. */
const START_TIMEOUT_MS = 170_000;

/** One run of Chromium. */
export class Chromium {
  readonly settings: string;
  /** Gives the path of its WebSocket, once it has a page. */
  readonly started: Promise<string>;
  readonly #kill: () => void;
  readonly #ended: Promise<void>;
  #isOver = false;

  constructor(parts: ServiceParts) {
    const { pid, tree, ended } = launch(parts);
    this.settings = settingsOf(parts);
    this.#kill = () => tree.signal('SIGKILL', this.#isOver ? undefined : pid);
    this.#ended = ended.then(() => {
      this.#isOver = true;
      this.#kill();
    });
    this.started = this.#awaitPage();
  }

  /** Whether it can still serve a client. One that has been told to close answers for a while, but opens no page. */
  async isUsable({ withPage }: { withPage: boolean }): Promise<boolean> {
    try {
      await this.started;
      if (!this.#isOver && !(await hasPage()) && withPage) await openPage();
      return !this.#isOver;
    } catch {
      return false;
    }
  }

  stop(): Promise<void> {
    if (!this.#isOver) this.#kill();
    return this.#ended;
  }

  async #awaitPage(): Promise<string> {
    const beganAt = performance.now();
    for (let waitedMs = 0; !this.#isOver && waitedMs < START_TIMEOUT_MS; waitedMs = performance.now() - beganAt) {
      // Where the start is slow, so is each look.
      await sleep(Math.max(MIN_POLL_MS, waitedMs / 16));
      if (await hasPage().catch(() => false)) return browserPath();
    }
    await this.stop();
    throw new StockadeError('unavailable', `Chromium did not start: ${lastWords() || 'it gave no reason'}`, {
      hint: 'It needs about 300MiB of memory and 150 processes, and room in /tmp.',
    });
  }
}
