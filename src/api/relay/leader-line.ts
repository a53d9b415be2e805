import { randomUUID } from 'node:crypto';
import { once, setMaxListeners } from 'node:events';
import { connect, type Socket } from 'node:net';
import { type ConnectionOptions, connect as secureConnect } from 'node:tls';
import type { Endpoint } from '../../core/hostname.ts';
import { abort, splice } from '../../core/splice.ts';
import type { ReplicaTls } from '../../link/replica-tls.ts';
import { BEAT_MS, beat, type LeaderState, onMessages, passCuts, send } from './protocol.ts';

/** Connections that are made ahead, so that a client waits for no handshake. */
const SPARES = 8;
const MAX_DIALS = 64;
const DIAL_TIMEOUT_MS = 5000;
/** After this, new connections wait. It costs them little if the leader was only busy. */
const QUIET_MS = 3 * BEAT_MS;
/** After this, the leader is taken for dead, even if no other has been chosen. */
const SILENCE_MS = 15_000;
/** A leader that has stopped may still have its last replies on the way. */
const LAST_BYTES_MS = 500;

export interface LineParts {
  tls: ReplicaTls;
  /** How many clients wait for a spare. */
  waiting(): number;
  /** Something that waits may now be able to go. */
  onChange(): void;
}

/** A follower's connections to one leader. It lasts until that leader falls silent, closes its watch, or is replaced. */
export class LeaderLine {
  readonly closed: Promise<void>;
  readonly #leader: Endpoint;
  readonly #parts: LineParts;
  readonly #id = randomUUID();
  readonly #closing = new AbortController();
  readonly #spares = new Set<Socket>();
  readonly #clients = new Set<Socket>();
  readonly #workers = new Set<Socket>();
  /** Resuming one spares both ends the certificates. Each holds only with the certificate that it began with. */
  readonly #sessions = new WeakMap<ConnectionOptions, Buffer>();
  #watch: Socket | undefined;
  #last = { state: 'standing-by' as LeaderState, workerPort: 0, atMs: 0 };
  #isLeaving = false;
  #dials = 0;

  constructor(leader: Endpoint, parts: LineParts) {
    this.#leader = leader;
    this.#parts = parts;
    setMaxListeners(0, this.#closing.signal);
    this.closed = this.#follow().finally(() => this.close());
  }

  get state(): LeaderState {
    const isHeard = !this.#closing.signal.aborted && performance.now() - this.#last.atMs < QUIET_MS;
    return isHeard ? this.#last.state : 'standing-by';
  }

  get clients(): number {
    return this.#clients.size;
  }

  /** False if the client must wait. */
  relayClient(client: Socket): boolean {
    if (this.state !== 'serving') return false;
    const [spare] = this.#spares;
    if (spare) {
      this.#spares.delete(spare.off('end', hangUp));
      const { remoteAddress = '', localAddress = '' } = client;
      send(spare, { relay: this.#id, client: { remoteAddress, localAddress } });
      this.#join(client, spare, this.#clients);
    }
    // The handshake of the next spare must not delay this client's first bytes.
    setTimeout(() => this.#refill(), spare ? 5 : 0);
    return spare !== undefined;
  }

  /** A worker's TLS runs from end to end, so its bytes go as they are. False if it must wait. */
  relayWorker(worker: Socket): boolean {
    if (this.state === 'standing-by') return false;
    const upstream = connect({ ...this.#leader, port: this.#last.workerPort, allowHalfOpen: true, noDelay: true });
    this.#join(worker, upstream, this.#workers);
    return true;
  }

  /** Only the leader can tell where a request ends, so it is asked to close this follower's connections between two. */
  retire(): void {
    this.#isLeaving = true;
    if (this.#watch) send(this.#watch, { leaving: true });
  }

  close(): void {
    if (this.#closing.signal.aborted) return;
    this.#closing.abort();
    for (const socket of [this.#watch, ...this.#spares, ...this.#workers]) socket?.destroy();
    setTimeout(() => this.#clients.forEach(abort), LAST_BYTES_MS);
  }

  #join(socket: Socket, upstream: Socket, among: Set<Socket>): void {
    among.add(socket.once('close', () => among.delete(socket)));
    splice(socket, upstream);
  }

  async #dial(): Promise<Socket> {
    const under = connect({ ...this.#leader, allowHalfOpen: true, noDelay: true }).on('error', () => {});
    const signal = this.#closing.signal;
    const timer = setTimeout(() => under.destroy(new Error('it did not answer')), DIAL_TIMEOUT_MS);
    try {
      await once(under, 'connect', { signal });
      const options = this.#parts.tls.clientOptions();
      const secure = passCuts(secureConnect({ ...options, socket: under, session: this.#sessions.get(options) }));
      secure.once('session', (session) => this.#sessions.set(options, session));
      await once(secure, 'secureConnect', { signal });
      return secure;
    } catch (error) {
      under.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async #follow(): Promise<void> {
    const watch = await this.#dial();
    this.#watch = watch;
    const silence = setTimeout(() => watch.destroy(), SILENCE_MS);
    send(watch, { relay: this.#id });
    if (this.#isLeaving) this.retire();
    onMessages(watch, beat, (said) => {
      silence.refresh();
      this.#last = { ...said, atMs: performance.now() };
      this.#refill();
      this.#parts.onChange();
    });
    await new Promise((closed) => watch.once('close', closed));
    clearTimeout(silence);
  }

  #refill(): void {
    const wanted = { recovering: SPARES, serving: SPARES + this.#parts.waiting(), 'standing-by': 0, leaving: 0 };
    while (this.#dials < Math.min(MAX_DIALS, wanted[this.state] - this.#spares.size)) void this.#addSpare();
  }

  async #addSpare(): Promise<void> {
    this.#dials++;
    try {
      const spare = await this.#dial();
      this.#spares.add(spare.once('end', hangUp).once('close', () => this.#spares.delete(spare)));
    } catch {
      // The next beat tries again, and with no beats there is no leader to relay to.
    }
    this.#dials--;
    this.#parts.onChange();
  }
}

function hangUp(this: Socket): void {
  this.destroy();
}
