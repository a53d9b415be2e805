import { Channel, type Fault } from '../channel/channel.ts';
import type { Egress } from '../channel/gate-link.ts';
import { GuestCall } from '../channel/guest-call.ts';
import { CHANNEL_VERSION, type GuestSettings, type Operation, type Requests } from '../channel/protocol.ts';
import { StockadeError } from '../core/errors.ts';
import { GUEST_BUNDLE, GUEST_USER, type InstancePaths } from '../core/host-paths.ts';
import type { Image } from '../core/image.ts';
import type { Tier } from '../core/tiers.ts';

const WARM_UP_TIMEOUT_MS = 60_000;
const SHELL_COMMAND = ['/bin/bash', '-l', '-c', 'echo'] as const;
const OWN_COMMAND = [`${GUEST_BUNDLE}/lib/ld.so`, '--version'] as const;

/** A running guest and its channel, before and after it belongs to a sandbox. */
export class Slot {
  readonly id: string;
  readonly tier: Tier;
  readonly channel: Channel;
  /** Set by whoever holds the slot. */
  onFault: (fault: Fault) => void = () => {};
  /** Until it has one, all that it tries is refused. */
  gate: Egress | undefined;
  readonly #signal = new AbortController().signal;

  constructor(id: string, tier: Tier, paths: InstancePaths) {
    this.id = id;
    this.tier = tier;
    const egress: Egress = {
      lookUp: async (host) => this.gate?.lookUp(host) ?? false,
      connect: async (host, port, take) => this.gate?.connect(host, port, take),
    };
    this.channel = new Channel(paths.channel(id), egress, (fault) => this.onFault(fault));
  }

  async bind(env: Record<string, string>): Promise<void> {
    await this.#call('bind', { env }).result();
  }

  async configure(settings: GuestSettings): Promise<void> {
    await this.#call('configure', settings).result();
  }

  /** Resolves when a new agent is up. */
  async greet(): Promise<void> {
    this.channel.attach();
    const { version } = await this.#call('hello', {}).result();
    if (version !== CHANNEL_VERSION) throw new StockadeError('internal', `It speaks version ${version} of the channel`);
  }

  /** Runs one command, so that the first real one finds the agent's code compiled and the shell's files looked up. */
  async warmUp({ layers }: Image): Promise<void> {
    // A shell that is not ours may do anything, and nobody has asked for that yet.
    const [cmd, ...args] = layers.length > 0 ? OWN_COMMAND : SHELL_COMMAND;
    const config = { cmd, args, envs: {} };
    const call = this.#call('start', { user: GUEST_USER.name, config, stdin: false, timeoutMs: WARM_UP_TIMEOUT_MS });
    try {
      while ((await call.next()).kind !== 'done');
    } catch (error) {
      // An image with no shell still serves its own programs.
      if (['sandbox_gone', 'timeout'].includes(StockadeError.from(error).code)) throw error;
    }
  }

  #call<O extends Operation>(operation: O, request: Requests[O]): GuestCall<O> {
    return new GuestCall(this.channel.open(), operation, request, { signal: this.#signal });
  }
}
