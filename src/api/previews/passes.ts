import { type Caller, hasLapsed } from '../../access/caller.ts';
import { randomHex, sha256 } from '../../core/ids.ts';

export const LIFETIME_MS = { link: 5 * 60_000, cookie: 12 * 3_600_000 };
const MAX_PER_OWNER = 1000;

export type Kind = keyof typeof LIFETIME_MS;

/** A right to reach a port, which lasts no longer than the key that it came from. */
export interface Pass {
  issuer: Caller;
  expiresAtMs: number;
  /** Where a link leads. It is kept here, so that whoever holds the link cannot change it. */
  path?: string;
}

export function isCurrent({ issuer, expiresAtMs }: Pass): boolean {
  return !hasLapsed(issuer) && Date.now() < expiresAtMs;
}

/** The secrets of links and cookies. Each is good for one scope of one owner, such as a port of a sandbox, and none outlives the server. */
export class Passes {
  readonly #issued = {
    link: new WeakMap<object, Map<string, Pass>>(),
    cookie: new WeakMap<object, Map<string, Pass>>(),
  };

  /** Past the limit, the oldest of its kind stops working. */
  issue(kind: Kind, owner: object, scope: number | string, issuer: Caller, path?: string): Pass & { secret: string } {
    const passes = this.#issued[kind].get(owner) ?? new Map<string, Pass>();
    this.#issued[kind].set(owner, passes);
    if (passes.size >= MAX_PER_OWNER) passes.delete(passes.keys().next().value as string);
    const secret = randomHex(40);
    const pass = { issuer, expiresAtMs: Date.now() + LIFETIME_MS[kind], path };
    passes.set(sha256(`${scope} ${secret}`), pass);
    return { ...pass, secret };
  }

  /** A link is spent by this. */
  present(kind: Kind, owner: object, scope: number | string, secret: string): Pass | undefined {
    const passes = this.#issued[kind].get(owner);
    const hash = sha256(`${scope} ${secret}`);
    const pass = passes?.get(hash);
    if (kind === 'link') passes?.delete(hash);
    return pass && isCurrent(pass) ? pass : undefined;
  }
}
