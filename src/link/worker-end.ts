import type { TLSSocket } from 'node:tls';
import { bootClockMs } from '../core/boot-clock.ts';
import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { RpcPeer } from '../core/rpc.ts';
import type { Worker } from '../worker/seam.ts';
import type { StreamRelay } from '../worker/seam-streams.ts';
import { answerControl, serveSeam } from '../worker/socket-seam.ts';
import type { Issued } from './authority.ts';
import { beatMsOf, watchForSilence } from './heartbeat.ts';
import type { WorkerLoad } from './link.ts';
import type { Membership } from './membership.ts';
import { type Hello, type OwnFacts, type Renewal, requireCompatible } from './protocol.ts';
import type { Send, Uplink } from './uplink.ts';

const HELLO_TIMEOUT_MS = 5000;
const RENEWAL_RETRY_MS = 5000;

/** These change no sandbox and no stored file. */
const HARMLESS = new Set(['usage', 'strain', 'inspect', 'readMeters', 'status', 'builtIns', 'stored', 'buildImage']);

/** What a link serves. It outlasts every link. */
export interface Machine {
  worker: Worker;
  facts(): OwnFacts;
  load(): Promise<WorkerLoad>;
  /** Says whether the lease holds afterwards. */
  lease(untilMs: number, reconciled: boolean): Promise<boolean>;
}

export interface WorkerEndParts {
  machine: Machine;
  membership: Membership;
  uplink: Uplink;
  log: Logger;
  /** Resolves when no call of an earlier link can change anything any more. */
  earlier: Promise<unknown>;
  /** With true, it hangs up in order to dial that address. */
  prefers(direct: string): boolean;
  onReady(): void;
}

/** The worker's end of one link. */
export class WorkerEnd {
  readonly closed: Promise<void>;
  /** Why the worker itself hung up, if it did. */
  problem: StockadeError | undefined;
  /** Whether a leader has spoken at all. */
  wasGreeted = false;
  isReleased = false;
  readonly #socket: TLSSocket;
  readonly #parts: WorkerEndParts;
  readonly #changes = new Set<Promise<unknown>>();
  readonly #send: Send = (method, argument) => (this.#peer as RpcPeer).call(method, argument);
  #peer: RpcPeer | undefined;
  #streams: StreamRelay | undefined;
  #isAccepted = false;
  /** A `recover` has ended since the last renewal. */
  #isReconciled = false;
  #leasedUntilMs = 0;
  #starting = 0;
  #busyAtMs = bootClockMs();
  #certifyAtMs = 0;

  constructor(socket: TLSSocket, parts: WorkerEndParts) {
    this.#socket = socket;
    this.#parts = parts;
    this.closed = new Promise<void>((resolve) => socket.once('close', resolve)).then(() => {
      this.#peer?.close();
      parts.uplink.detach(this.#send);
    });
    serveSeam(socket, (peer, streams) => {
      this.#peer = peer;
      this.#streams = streams;
      return { worker: () => this.#accepted(), handler: (method, argument) => this.#answer(method, argument) };
    });
    setTimeout(() => this.#isAccepted || this.close(), HELLO_TIMEOUT_MS).unref();
  }

  get isReady(): boolean {
    return !this.#socket.destroyed && bootClockMs() < this.#leasedUntilMs;
  }

  /** For how long it has been asked for nothing that matters. */
  get quietMs(): number {
    const nowMs = bootClockMs();
    if (this.#changes.size + this.#starting + (this.#streams?.size ?? 0) > 0) this.#busyAtMs = nowMs;
    return nowMs - this.#busyAtMs;
  }

  /** Resolves when it has closed, and neither its calls nor an earlier link's can change anything any more. */
  async settled(): Promise<void> {
    await Promise.all([this.closed, this.#parts.earlier]);
    await Promise.allSettled(this.#changes);
  }

  close(problem?: StockadeError): void {
    this.problem ??= problem;
    this.#socket.destroy();
  }

  async #answer(method: string, argument: unknown): Promise<unknown> {
    if (method === 'hello') return this.#hello(argument as Hello);
    const worker = this.#accepted();
    if (method === 'renew') return this.#renew(argument as Renewal);
    if (method === 'release') return void (this.isReleased = true);
    if (HARMLESS.has(method)) return answerControl(worker, method, argument);
    await this.#parts.earlier;
    if (this.#socket.destroyed) throw new StockadeError('unavailable', 'The link has closed');
    this.#busyAtMs = bootClockMs();
    if (method === 'start') return this.#start(argument);
    const work = method === 'recover' ? this.#recover(argument) : answerControl(worker, method, argument);
    this.#changes.add(work);
    return work.finally(() => this.#changes.delete(work));
  }

  #accepted(): Worker {
    if (this.#isAccepted) return this.#parts.machine.worker;
    throw new StockadeError('conflict', 'This worker does not follow this leader');
  }

  #hello(hello: Hello): { facts: OwnFacts; askedAtMs: number } {
    const { machine, membership, prefers } = this.#parts;
    const facts = machine.facts();
    this.wasGreeted = true;
    try {
      requireCompatible({ leader: hello.version, worker: facts.version });
      membership.follow(hello);
    } catch (error) {
      // The leader hangs up once it has the reason.
      this.problem = StockadeError.from(error);
      throw error;
    }
    if (hello.direct && prefers(hello.direct)) this.close();
    this.#isAccepted = true;
    const timer = setInterval(() => this.#beat(), beatMsOf(hello.leaseMs));
    void this.closed.then(() => clearInterval(timer));
    watchForSilence(this.#socket, hello.leaseMs, () =>
      this.close(new StockadeError('timeout', 'The leader has gone silent')),
    );
    return { facts, askedAtMs: bootClockMs() };
  }

  #beat(): void {
    const { membership, log } = this.#parts;
    this.#send('beat', bootClockMs()).catch(() => {});
    if (!membership.isDueForRenewal || bootClockMs() < this.#certifyAtMs) return;
    this.#certifyAtMs = Infinity;
    membership
      .renew((publicKey) => this.#send('certify', { publicKey }) as Promise<Issued>)
      .then(
        () => (this.#certifyAtMs = 0),
        (error) => {
          this.#certifyAtMs = bootClockMs() + RENEWAL_RETRY_MS;
          log("this worker's certificate was not renewed", error);
        },
      );
  }

  /** The next link does not wait for a start, since its `recover` makes that fail. */
  async #start(request: unknown): Promise<unknown> {
    if (!this.isReady) throw new StockadeError('unavailable', 'This worker has no lease', { hint: 'Try again.' });
    this.#starting++;
    return answerControl(this.#parts.machine.worker, 'start', request).finally(() => this.#starting--);
  }

  async #recover(sandboxes: unknown): Promise<unknown> {
    const { machine, uplink } = this.#parts;
    await uplink.attach(this.#send);
    const alive = await answerControl(machine.worker, 'recover', sandboxes);
    this.#isReconciled = true;
    return alive;
  }

  async #renew({ askedAtMs, leaseMs }: Renewal): Promise<WorkerLoad> {
    const { machine, uplink, onReady } = this.#parts;
    const untilMs = Math.min(askedAtMs, bootClockMs()) + leaseMs;
    const reconciled = this.#isReconciled;
    const wasLeased = this.#leasedUntilMs > 0;
    this.#isReconciled = false;
    const holds = await machine.lease(untilMs, reconciled);
    if (!reconciled && !wasLeased) return machine.load();
    if (!holds) {
      // Only a new link makes the leader reconcile.
      const lapse = new StockadeError('timeout', 'The lease has lapsed, and all sandboxes are frozen');
      this.close(lapse);
      throw lapse;
    }
    this.#leasedUntilMs = untilMs;
    uplink.reconciled(this.#send);
    if (!wasLeased) onReady();
    return machine.load();
  }
}
