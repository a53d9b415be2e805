import { StockadeError } from '../core/errors.ts';
import { FIRST_PROJECT, isOperator, type Role } from '../core/roles.ts';
import type { Tier } from '../core/tiers.ts';

export const ALL_POLICIES = '*';

/** An API key, as it is known once the secret itself has been thrown away. */
export interface Caller {
  id: string;
  project: string;
  name: string;
  role: Role;
  policies: string[];
  defaultPolicy: string | null;
  /** It can neither start nor reach a sandbox of a weaker tier. */
  minimumTier: Tier | null;
  createdAtMs: number;
  expiresAtMs: number | null;
  revokedAtMs: number | null;
}

export function hasLapsed({ revokedAtMs, expiresAtMs }: Caller): boolean {
  return revokedAtMs !== null || (expiresAtMs ?? Infinity) <= Date.now();
}

/** The key with whose rights the server acts later. `did` completes "The key, which …". */
export function requireOwner(owner: Caller | undefined, id: string, did: string): Caller {
  if (owner && !hasLapsed(owner)) return owner;
  throw new StockadeError('denied', `The key ${id}, which ${did}, has been revoked or has expired`);
}

/** The program that drives a thing may be as hijacked as the thing, so its key cannot undo a freeze. */
export function requireUnfrozen({ role }: Caller, what: string, frozen: string | undefined): void {
  if (frozen !== undefined && role !== 'admin')
    throw new StockadeError('denied', `The ${what} was frozen because ${frozen}`, { hint: 'This needs an admin key.' });
}

export function mayPick({ policies }: Caller, policy: string): boolean {
  return policies.includes(ALL_POLICIES) || policies.includes(policy);
}

export function requireRole(caller: Caller, ...roles: Role[]): void {
  if (roles.includes(caller.role)) return;
  throw new StockadeError(
    'denied',
    `This needs a key with the role ${roles.join(' or ')}, and this key's is ${caller.role}`,
  );
}

export function requireOperator(caller: Caller): void {
  if (!isOperator(caller))
    throw new StockadeError('denied', `This needs an admin key of the project "${FIRST_PROJECT}"`);
}

/** The one project whose keys and records an admin may see, or undefined for all. */
export function adminScope(caller: Caller): string | undefined {
  requireRole(caller, 'admin');
  return isOperator(caller) ? undefined : caller.project;
}
