import { partsOf } from '../core/image.ts';
import { within } from '../core/time-limit.ts';
import type { Link } from '../link/link.ts';
import type { PoolSpec, StartRequest, WorkerStatus } from '../worker/seam.ts';
import type { FleetParts } from './parts.ts';
import type { Seat } from './seat.ts';

type PoolStatus = WorkerStatus['pools'][number];

/** What a worker was given on one link, and about how many slots of each kind it has ready. */
interface Share {
  pools: PoolSpec[];
  ready: Map<string, number>;
}

const nameOf = ({ project, template, policy }: Omit<PoolStatus, 'size' | 'ready'>): string =>
  JSON.stringify([project ?? '', template, policy]);

/** Starts of one kind can mostly use the same slots. The worker has the last word. */
export function kindOf({ image, memory, policy, limits }: PoolSpec | StartRequest): string {
  return [policy.tier, limits.diskBytes, memory, ...partsOf(image)].join();
}

/** A pool's size is per worker: each keeps that many, of each pool whose tier and files it has. */
export class WarmPools {
  readonly #parts: FleetParts;
  readonly #shares = new WeakMap<Link, Share>();
  /** Until it is set, workers keep what the last leader had them keep. */
  #pools: PoolSpec[] | undefined;

  constructor(parts: FleetParts) {
    this.#parts = parts;
  }

  async set(pools: PoolSpec[]): Promise<void> {
    this.#pools = pools;
    await Promise.all(this.#parts.roster.ready().map((seat) => this.#offer(seat)));
  }

  /** Gives it what it can run by now, and counts its slots. It never fails. */
  async follow(seat: Seat): Promise<void> {
    await this.#offer(seat);
    if (this.#shareOf(seat)?.pools.length) await this.#count(seat);
  }

  isWarm(seat: Seat, kind: string): boolean {
    return (this.#shareOf(seat)?.ready.get(kind) ?? 0) > 0;
  }

  noteTaken(seat: Seat, kind: string): void {
    const ready = this.#shareOf(seat)?.ready;
    if (ready?.has(kind)) ready.set(kind, (ready.get(kind) as number) - 1);
  }

  /** Summed over the workers that answer. */
  async status(): Promise<PoolStatus[]> {
    const sums = new Map<string, PoolStatus>();
    for (const pool of (await Promise.all(this.#parts.roster.ready().map((seat) => this.#count(seat)))).flat()) {
      const { size = 0, ready = 0 } = sums.get(nameOf(pool)) ?? {};
      sums.set(nameOf(pool), { ...pool, size: size + pool.size, ready: ready + pool.ready });
    }
    return [...sums.values()];
  }

  #shareOf({ link }: Seat): Share | undefined {
    return link && this.#shares.get(link);
  }

  async #offer(seat: Seat): Promise<void> {
    const { link, facts } = seat;
    if (!link || !this.#pools) return;
    const canRun = ({ policy, image, memory }: PoolSpec): boolean =>
      facts.tiers.includes(policy.tier) && [...partsOf(image), ...(memory ? [memory] : [])].every((id) => seat.has(id));
    const pools = seat.isRetiring ? [] : this.#pools.filter(canRun);
    const given = this.#shares.get(link);
    if (given?.pools.length === pools.length && pools.every((pool, index) => pool === given.pools[index])) return;
    this.#shares.set(link, { pools, ready: given?.ready ?? new Map() });
    const sent = link.worker.setPools(pools).catch(() => void this.#shares.delete(link));
    await within(this.#parts.timing.patienceMs, 'It', sent).catch(() => {});
  }

  /** Only of the pools that it was given, whatever it says. */
  async #count(seat: Seat): Promise<PoolStatus[]> {
    const share = this.#shareOf(seat);
    if (!share || !seat.told) return [];
    const status = await within(this.#parts.timing.patienceMs, 'It', seat.told.status()).catch(() => undefined);
    const kinds = new Map(share.pools.map((pool) => [nameOf({ ...pool, policy: pool.policy.name }), kindOf(pool)]));
    const pools = status?.pools.filter((pool) => kinds.has(nameOf(pool))) ?? [];
    share.ready.clear();
    for (const pool of pools) {
      const kind = kinds.get(nameOf(pool)) as string;
      share.ready.set(kind, (share.ready.get(kind) ?? 0) + pool.ready);
    }
    return pools;
  }
}
