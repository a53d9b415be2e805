import { Agent, type ClientRequestArgs } from 'node:http';
import type { Duplex } from 'node:stream';
import { type PostTarget, postTargetOf } from '../../core/post.ts';
import { Dialer } from '../../gate/dialer.ts';
import { reach } from '../../gate/reach.ts';
import type { GateSettings } from '../../policy/gate-settings.ts';

/** Local servers close an idle connection after five seconds, and a request that crosses the close is lost. */
const IDLE_MS = { tls: 50_000, plain: 4000 };

/** Connections to one provider, kept alive, and made by the gate's way out. */
export class ProviderAgent extends Agent {
  readonly target: PostTarget;
  readonly #dialer: Dialer;

  constructor(url: string, dialer: Dialer) {
    const target = postTargetOf(url) as PostTarget;
    super({ keepAlive: true, maxFreeSockets: 512, timeout: target.tls ? IDLE_MS.tls : IDLE_MS.plain });
    this.target = target;
    this.#dialer = dialer;
  }

  override createConnection(_: ClientRequestArgs, made: (error: Error | null, socket: Duplex) => void): undefined {
    const { target } = this;
    const own = (socket: Duplex): unknown => socket.on('error', () => {});
    const errand = { target, dialer: this.#dialer, signal: new AbortController().signal, own };
    // A proxy could read the key in plain HTTP.
    const proxy = target.tls && !target.isLocal ? this.#dialer.proxyFor(target.host) : undefined;
    const wanted = target.tls ? { tls: ['http/1.1'] } : { plainHttp: true };
    reach(errand, { via: undefined, ...wanted }, proxy).then(
      (socket) => made(null, socket),
      made as (error: Error) => void,
    );
  }
}

export class Connections {
  readonly #dialer = new Dialer();
  readonly #agents = new Map<string, ProviderAgent>();
  #settings: GateSettings | undefined;

  agentFor(url: string, settings: GateSettings): ProviderAgent {
    if (settings !== this.#settings) {
      // What is open was checked against the old trust. Calls in flight finish, and idle connections time out.
      this.#agents.clear();
      this.#dialer.configure(settings);
      this.#settings = settings;
    }
    const agent = this.#agents.get(url) ?? new ProviderAgent(url, this.#dialer);
    this.#agents.set(url, agent);
    return agent;
  }

  close(): void {
    for (const agent of this.#agents.values()) agent.destroy();
  }
}
