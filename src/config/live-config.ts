import type { Config } from './config.ts';

/** The config in force. Read `current` at each use, since a reload replaces it. */
export class LiveConfig {
  #current: Config;
  readonly #followers: ((config: Config) => unknown)[] = [];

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

  async replace(config: Config): Promise<void> {
    this.#current = config;
    for (const follower of this.#followers) await follower(config);
  }
}
