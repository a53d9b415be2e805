import type { AuditLog } from '../audit/audit-log.ts';
import type { EventType } from '../audit/event.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex, sha256 } from '../core/ids.ts';
import { type Caller, hasLapsed } from './caller.ts';

const KINDS = {
  link: { prefix: 'link_', lifetimeMs: 5 * 60_000 },
  token: { prefix: 'signin_', lifetimeMs: 12 * 3_600_000 },
};
const MAX_PER_KEY = 100;
/** A browser lets a hidden page call once a minute. */
const IN_USE_MS = 3 * 60_000;
const HINT = 'Run "stockade dashboard" for a new link.';

type Kind = keyof typeof KINDS;

interface Grant {
  kind: Kind;
  key: Caller;
  /** The key, but for its lifetime. Whatever holds on to it lapses with the grant. */
  caller: Caller;
  endedAtMs?: number;
}

export interface Issued {
  secret: string;
  expiresAtMs: number;
}

export const isLink = (secret: string): boolean => secret.startsWith(KINDS.link.prefix);
export const isSignIn = (secret: string): boolean => secret.startsWith(KINDS.token.prefix);

/** What a browser holds in place of a key, and the links that lead to that. None outlives its key, or the server. */
export class SignIns {
  readonly #audit: AuditLog;
  readonly #byHash = new Map<string, Grant>();
  readonly #byCaller = new WeakMap<Caller, Grant>();
  #neededUntilMs = 0;

  constructor(audit: AuditLog) {
    this.#audit = audit;
  }

  /** Whether a link waits to be opened, or a page is open. */
  get isBusy(): boolean {
    return Date.now() < this.#neededUntilMs && [...this.#byHash.values()].some(({ caller }) => !hasLapsed(caller));
  }

  async link(key: Caller): Promise<Issued> {
    await this.#record('dashboard.link', this.#requireKey(key), 'Made a link to the dashboard');
    this.#need(KINDS.link.lifetimeMs);
    return this.#issue('link', key);
  }

  async start(key: Caller, from: string | undefined, by: 'key' | 'link' = 'key'): Promise<Issued> {
    await this.#record('dashboard.enter', this.#requireKey(key), `Signed in to the dashboard by ${by}`, { by, from });
    this.#need(IN_USE_MS);
    return this.#issue('token', key);
  }

  /** The link is spent by this. */
  redeem(link: string, from: string | undefined): Promise<Issued> {
    const grant = this.#find('link', link, 'This link has been used, or has expired');
    grant.endedAtMs = Date.now();
    return this.start(grant.key, from, 'link');
  }

  authenticate(token: string): Caller {
    const { caller } = this.#find('token', token, 'This sign-in has ended');
    this.#need(IN_USE_MS);
    return caller;
  }

  /** A sign-in ends itself, and a key all of its sign-ins and links. Gives how many that were. */
  async end(caller: Caller): Promise<number> {
    const own = this.#byCaller.get(caller);
    const grants = own ? [own] : this.#grantsOf(caller);
    const message = own ? 'Signed out of the dashboard' : "Ended all of the key's sign-ins and links";
    await this.#record('dashboard.leave', caller, message, { count: grants.length });
    for (const grant of grants) grant.endedAtMs = Date.now();
    return grants.length;
  }

  /** One that could make another would never have to end. */
  #requireKey(caller: Caller): Caller {
    if (!this.#byCaller.has(caller)) return caller;
    throw new StockadeError('denied', 'A sign-in cannot make another', { hint: HINT });
  }

  #find(kind: Kind, secret: string, why: string): Grant {
    const grant = this.#byHash.get(sha256(secret));
    if (grant?.kind === kind && !hasLapsed(grant.caller)) return grant;
    throw new StockadeError('unauthenticated', why, { hint: HINT });
  }

  #grantsOf(key: Caller): Grant[] {
    for (const [hash, { caller }] of this.#byHash) if (hasLapsed(caller)) this.#byHash.delete(hash);
    return [...this.#byHash.values()].filter((grant) => grant.key === key);
  }

  /** Past the limit, the oldest of its kind ends. */
  #issue(kind: Kind, key: Caller): Issued {
    const oldest = this.#grantsOf(key)
      .filter((grant) => grant.kind === kind)
      .at(-MAX_PER_KEY);
    if (oldest) oldest.endedAtMs = Date.now();
    const expiresAtMs = Math.min(Date.now() + KINDS[kind].lifetimeMs, key.expiresAtMs ?? Infinity);
    const caller: Caller = {
      ...key,
      expiresAtMs,
      get revokedAtMs() {
        return grant.endedAtMs ?? key.revokedAtMs;
      },
    };
    const grant: Grant = { kind, key, caller };
    const secret = KINDS[kind].prefix + randomHex(40);
    this.#byHash.set(sha256(secret), grant);
    this.#byCaller.set(caller, grant);
    return { secret, expiresAtMs };
  }

  #need(forMs: number): void {
    this.#neededUntilMs = Math.max(this.#neededUntilMs, Date.now() + forMs);
  }

  #record(type: EventType, { id, project }: Caller, message: string, details?: Record<string, unknown>): Promise<void> {
    return this.#audit.record({ type, project, actor: id, message, details });
  }
}
