import { TokenBucket } from '../core/token-bucket.ts';
import { formatBytes, MiB } from '../core/units.ts';

export interface Claim {
  project: string;
  sandbox: string;
  bytes: number;
}

const PER_PROJECT = { requests: 256, bytes: 128 * MiB };
const IN_ALL = { requests: 1024, bytes: 512 * MiB };
/** Each question costs two syncs and may page a person, and a guest can ask and hang up as fast as it likes. */
const PER_SANDBOX = { perSecond: 1, burst: 100 };

/** Bounds what may wait. The gate and the broker bound what one sandbox holds at once. */
export class Room {
  readonly #rates = new Map<string, TokenBucket>();

  /** Why there is no room for `wanted` beside `held`, if there is none. */
  refusal(wanted: Claim, held: Claim[]): string | undefined {
    const scopes = [
      { name: 'project', limit: PER_PROJECT, claims: held.filter(({ project }) => project === wanted.project) },
      { name: 'server', limit: IN_ALL, claims: held },
    ];
    for (const { name, limit, claims } of scopes) {
      if (claims.length >= limit.requests || claims.reduce((sum, { bytes }) => sum + bytes, wanted.bytes) > limit.bytes)
        return `Too much is waiting for approval: a ${name} may hold ${limit.requests} requests and ${formatBytes(limit.bytes)}`;
    }
    const rate = this.#rates.get(wanted.sandbox) ?? new TokenBucket(PER_SANDBOX);
    this.#rates.set(wanted.sandbox, rate);
    if (rate.take()) return undefined;
    return `The sandbox asks for approval too often: it may ask ${PER_SANDBOX.burst} times at once, then once a second`;
  }

  forget(sandbox: string): void {
    this.#rates.delete(sandbox);
  }
}
