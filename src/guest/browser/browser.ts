import { Semaphore } from '../../core/semaphore.ts';
import type { Service, ServiceParts } from '../services.ts';
import { openCdpPort, type Ready } from './cdp-port.ts';
import { Chromium } from './chromium.ts';
import { removeProfile, settingsOf } from './launch.ts';

/** The sandbox's headless Chromium. */
export class Browser implements Service {
  readonly #parts: ServiceParts;
  readonly #turns = new Semaphore(1);
  #listening: Promise<unknown> | undefined;
  #chromium: Chromium | undefined;
  /** One that a client has seen may hold its work, so new variables do not replace it. */
  #isUsed = false;

  constructor(parts: ServiceParts) {
    this.#parts = parts;
  }

  async open(): Promise<void> {
    await this.#listen();
    if (this.#isStale()) this.warm().catch(() => {});
  }

  async warm(): Promise<void> {
    await this.#listen();
    await this.#turns.run(() => this.#ensure({ withPage: true }));
  }

  close(): Promise<void> {
    return this.#turns.run(async () => {
      if (!this.#chromium) return;
      await this.#chromium.stop();
      removeProfile();
    });
  }

  #listen(): Promise<unknown> {
    this.#listening ??= openCdpPort((wish) =>
      this.#turns.run(() => this.#ensure(wish).finally(() => (this.#isUsed = true))),
    );
    return this.#listening;
  }

  #isStale(): boolean {
    return this.#chromium !== undefined && !this.#isUsed && this.#chromium.settings !== settingsOf(this.#parts);
  }

  readonly #ensure: Ready = async (wish) => {
    if (!this.#chromium || this.#isStale() || !(await this.#chromium.isUsable(wish))) {
      await this.#chromium?.stop();
      this.#chromium = new Chromium(this.#parts);
    }
    return this.#chromium.started;
  };
}
