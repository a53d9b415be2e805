import { setTimeout as sleep } from 'node:timers/promises';
import { bootClockMs } from '../core/boot-clock.ts';
import { StockadeError } from '../core/errors.ts';
import { parseEndpoint } from '../core/hostname.ts';
import { type Address, askDesk, dialPort } from './desk-client.ts';
import { WorkerEnd, type WorkerEndParts } from './worker-end.ts';

const FIRST_RETRY_MS = 50;
const MAX_RETRY_MS = 1000;
const REPEAT_PROBLEM_MS = 60_000;
const UNREACHABLE_MS = 600_000;

export type DiallingParts = Pick<WorkerEndParts, 'machine' | 'membership' | 'uplink' | 'log'> & { address: Address };

const isRefusal = (error: unknown): boolean => ['unauthenticated', 'denied'].includes(StockadeError.from(error).code);

/** Keeps a worker linked to whoever leads, one link at a time. */
export class Dialling {
  /** Why it is not ready. */
  problem = 'It has not yet reached the control plane';
  readonly #parts: DiallingParts;
  #link: WorkerEnd | undefined;
  #earlier: Promise<unknown> = Promise.resolve();
  /** By the boot clock. Unset if it never had a leader. */
  #ledAtMs: number | undefined;
  #retryMs = FIRST_RETRY_MS;
  #loggedAtMs = -Infinity;
  /** The leader's own port: for the next attempt, and the last that did not answer. */
  #direct: string | undefined;
  #unreachable: { direct: string; untilMs: number } | undefined;
  #isStopped = false;

  constructor(parts: DiallingParts) {
    this.#parts = parts;
  }

  /** Unset while it has none that is reconciled and leased. */
  get link(): WorkerEnd | undefined {
    return this.#link?.isReady ? this.#link : undefined;
  }

  get leaderlessMs(): number {
    if (this.link) this.#ledAtMs = bootClockMs();
    return bootClockMs() - (this.#ledAtMs ?? -Infinity);
  }

  /** Ends after `stop`. It fails only with what no further attempt can mend: with `denied` if the worker was removed. */
  async run(): Promise<void> {
    while (!this.#isStopped) {
      try {
        await this.#attempt();
      } catch (error) {
        if (isRefusal(error)) throw error;
        this.#note(StockadeError.from(error).message);
      }
      if (this.#direct) continue;
      await sleep(this.#retryMs * (0.5 + Math.random() / 2));
      this.#retryMs = Math.min(2 * this.#retryMs, MAX_RETRY_MS);
    }
  }

  stop(): void {
    this.#isStopped = true;
    this.#link?.close();
  }

  async #attempt(): Promise<void> {
    const { membership, log, address } = this.#parts;
    const direct = this.#direct;
    this.#direct = undefined;
    await membership.enrol(address);
    if (direct) this.#unreachable = { direct, untilMs: bootClockMs() + UNREACHABLE_MS };
    const socket = await dialPort((direct && parseEndpoint(direct)) || address, 'link', membership.tls);
    if (this.#isStopped) return void socket.destroy();
    let wasReady = false;
    const link = new WorkerEnd(socket, {
      ...this.#parts,
      earlier: this.#earlier,
      prefers: (offered) => !direct && this.#prefers(offered),
      onReady: () => {
        wasReady = true;
        if (direct) this.#unreachable = undefined;
        this.#retryMs = FIRST_RETRY_MS;
        this.#loggedAtMs = -Infinity;
        this.problem = 'Its lease has lapsed';
        log(`joined the cluster as ${membership.name}`);
      },
    });
    this.#link = link;
    this.#earlier = link.settled();
    await link.closed;
    if (wasReady) this.#ledAtMs = bootClockMs();
    if (this.#isStopped || this.#direct) return;
    if (!link.wasGreeted) await this.#askWhy();
    throw link.problem ?? new StockadeError('unavailable', 'The link was closed');
  }

  /** A link that a follower relays costs a hop, and is cut when that follower stops. */
  #prefers(direct: string): boolean {
    const hasFailed = this.#unreachable?.direct === direct && bootClockMs() < this.#unreachable.untilMs;
    if (this.#parts.membership.kind === 'pod' && !hasFailed) this.#direct = direct;
    return this.#direct !== undefined;
  }

  async #askWhy(): Promise<void> {
    const { membership, address } = this.#parts;
    await askDesk(address, membership.tls, { ask: 'standing' }).catch((error: unknown) => {
      const { code, message } = StockadeError.from(error);
      if (code !== 'unauthenticated') throw error;
      // A replica may have been given the wrong CA or database, and that can be mended.
      membership.doubt();
      throw new StockadeError('unavailable', message);
    });
  }

  #note(problem: string): void {
    const { log, address } = this.#parts;
    if (problem === this.problem && bootClockMs() < this.#loggedAtMs + REPEAT_PROBLEM_MS) return;
    this.problem = problem;
    this.#loggedAtMs = bootClockMs();
    log(`no link to the control plane at ${address.host}:${address.port}`, problem);
  }
}
