import type { ChannelSocket } from '../channel/channel-socket.ts';
import type { Egress } from '../channel/gate-link.ts';
import { StockadeError } from '../core/errors.ts';
import { BROKER } from '../core/host-paths.ts';
import { type Host, isAddress, parseHost } from '../core/hostname.ts';
import type { Logger } from '../core/logger.ts';
import { Semaphore } from '../core/semaphore.ts';
import { TokenBucket } from '../core/token-bucket.ts';
import { decide } from '../policy/decide.ts';
import { Allowance } from './allowance.ts';
import { serveConnection } from './connection.ts';
import { Credentials } from './credentials.ts';
import type { Dialer } from './dialer.ts';
import { Holding } from './holding.ts';
import type { GateTerms, Outside } from './outside.ts';
import { Passage } from './passage.ts';
import { describe, Recorder } from './recorder.ts';

/** The host's resolver takes a thread for each lookup, and a guest can choose names that answer slowly. */
const LOOKUPS_AT_ONCE = 4;

/** All that leaves one sandbox. */
export class Gate implements Egress {
  readonly dialer: Dialer;
  readonly log: Logger;
  readonly outside: Outside;
  /** It decides and records as any other, and dials nothing. No change of terms undoes that. */
  readonly sealed: boolean;
  readonly recorder: Recorder;
  readonly credentials: Credentials;
  readonly holding: Holding;
  readonly lookups = new Semaphore(LOOKUPS_AT_ONCE);
  /** A certificate takes milliseconds to make, and a guest can ask for any number under a wildcard. */
  readonly signings = new Semaphore(1);
  /** Refusals that are explained to a browser over TLS, each of which may take a certificate. */
  readonly explanations = new TokenBucket({ perSecond: 20, burst: 500 });
  /** One connection of HTTP/2 can carry a hundred requests, and each of those can take a socket. */
  readonly requests = new Allowance(1024, 'requests under way');
  /** Streams of HTTP/2 that have been answered and are still open. Each holds its head, and its window's worth. */
  readonly unreadReplies = new Allowance(1024, 'replies that it has not read');
  readonly upstreamSockets = new Allowance(1024, 'connections to servers');
  readonly #passages = new Set<Passage>();
  #terms: GateTerms | undefined;

  constructor(dialer: Dialer, log: Logger, outside: Outside, sealed = false) {
    this.sealed = sealed;
    this.dialer = dialer;
    this.log = log;
    this.outside = outside;
    this.recorder = new Recorder(outside);
    this.credentials = new Credentials(outside);
    this.holding = new Holding(outside);
  }

  get terms(): GateTerms {
    if (this.#terms) return this.#terms;
    throw new StockadeError('sandbox_gone', 'The gate is shut');
  }

  /** With none, the gate is shut. Connections that may not go on have been cut when this returns. */
  setTerms(terms: GateTerms | undefined): void {
    this.#terms = terms;
    for (const passage of this.#passages) {
      if (terms && passage.stillAllowed) continue;
      passage.cut();
      const { host, port } = passage;
      const message = `The gate closed ${describe(passage)}, since what allowed it has changed`;
      if (terms) void this.recorder.refused('network.close', message, { host, port });
    }
    if (!terms) this.recorder.flush();
  }

  /** No resolver is asked here, whatever the answer. */
  async lookUp(name: string): Promise<boolean> {
    const host = await this.#parse(name);
    if (!host || isAddress(host)) return false;
    if (host === BROKER.host) return this.#mayReachBroker(host);
    const decision = decide(this.terms.policy, { type: 'resolve', caller: this.terms.network, host });
    if (decision.verdict === 'deny') await this.recorder.refused('network.deny', decision.reason, { decision, host });
    else await this.recorder.allowed({ decision, host });
    return decision.verdict !== 'deny';
  }

  async connect(name: string, port: number, take: () => ChannelSocket): Promise<void> {
    const host = await this.#parse(name);
    if (!host || !this.#terms) return;
    if (host === BROKER.host && !(await this.#mayReachBroker(host, port))) return;
    let passage: Passage;
    try {
      passage = new Passage(this, take(), { host, port });
    } catch (error) {
      const { code, message } = StockadeError.from(error);
      if (code === 'exhausted') await this.recorder.refused('network.limit', message, { host, port });
      return;
    }
    this.#passages.add(passage);
    passage.whenOver(() => this.#passages.delete(passage));
    if (host === BROKER.host) this.outside.broker(passage.guest).catch(() => passage.cut());
    else void serveConnection(passage);
  }

  /** No rule of the network applies to this name, so none can lead it anywhere else. */
  async #mayReachBroker(host: Host, port?: number): Promise<boolean> {
    const { policy, broker = false } = this.terms;
    const decision = decide(policy, { type: 'reach-broker', hasSession: broker, port });
    if (decision.verdict !== 'allow')
      await this.recorder.refused('network.deny', decision.reason, { decision, host, port });
    return decision.verdict === 'allow';
  }

  async #parse(name: string): Promise<Host | undefined> {
    const host = parseHost(name);
    if (host) return host;
    const reason = `${JSON.stringify(name.slice(0, 300))} is denied: it is not a valid host name`;
    const decision = { verdict: 'deny', policy: this.terms.policy.name, rule: 'none', reason } as const;
    await this.recorder.refused('network.deny', reason, { decision });
    return undefined;
  }
}
