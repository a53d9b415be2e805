import type { Requests } from '../channel/protocol.ts';
import type { Commands } from './commands.ts';
import type { Platform, Traffic } from './platform.ts';

/** Which sandbox the agent is, from its first `bind` on and through checkpoints. */
export class Life {
  readonly #platform: Platform;
  readonly #traffic: Traffic;
  readonly #commands: Commands;
  #bound: { id: string | undefined } | undefined;

  constructor(platform: Platform, traffic: Traffic, commands: Commands) {
    this.#platform = platform;
    this.#traffic = traffic;
    this.#commands = commands;
  }

  bind({ env, id }: Requests['bind']): { isCopy: boolean } {
    const before = this.#bound;
    this.#bound = { id };
    this.#commands.env = env;
    const isCopy = before !== undefined && before.id !== id;
    if (before) this.#commands.carryOn({ isCopy });
    else this.#commands.begin();
    if (isCopy) this.#platform.renewIdentity?.();
    return { isCopy };
  }

  async settle(): Promise<void> {
    this.#commands.holdTimers();
    await this.#platform.settle?.(this.#traffic);
  }

  /** A restored guest is nobody, and has none of its original's variables, until it is bound. */
  async revive({ entropy, nowMs, restored }: Requests['revive']): Promise<void> {
    if (restored) [this.#commands.env, this.#commands.defaults] = [{}, {}];
    await this.#platform.revive?.({ nowMs, restored, entropy: Buffer.from(entropy, 'base64') });
    if (!restored) this.#commands.carryOn({ isCopy: false });
  }
}
