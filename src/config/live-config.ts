import { Semaphore } from '../core/semaphore.ts';
import type { Config } from './config.ts';

/** The config in force. Read `current` at each use, since a reload replaces it. */
export class LiveConfig {
  #current: Config;
  readonly #followers: ((config: Config) => unknown)[] = [];
  /** A reload compares, records and replaces in one turn. */
  readonly reloads = new Semaphore(1);

  constructor(config: Config) {
    this.#current = config;
  }

  get current(): Config {
    return this.#current;
  }

  /** For a part that must act on a change. The reload is acknowledged when it has. */
  onChange(follower: (config: Config) => unknown): void {
    this.#followers.push(follower);
  }

  /** A follower that fails does not keep a stricter rule from the others. */
  async replace(config: Config): Promise<void> {
    this.#current = config;
    const failures: unknown[] = [];
    for (const follower of this.#followers) {
      try {
        await follower(config);
      } catch (error) {
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
  }
}
