import type { Caller } from '../../access/caller.ts';
import type { Services } from '../services.ts';
import { isCurrent, LIFETIME_MS, type Pass } from './passes.ts';

type Parts = Pick<Services, 'secrets' | 'keys'>;

/** Shorter text holds no nonce and tag. This bounds the work that one Cookie header can cause. */
const MIN_LENGTH = 64;

/** A cookie that holds its own pass, and so outlives the server. It opens only with the same `context`. */
export function sealCookie({ secrets }: Parts, context: string, issuer: Caller): Pass & { secret: string } {
  const expiresAtMs = Date.now() + LIFETIME_MS.cookie;
  const sealed = secrets.seal(`${issuer.id} ${expiresAtMs}`, context);
  return { issuer, expiresAtMs, secret: Buffer.from(sealed).toString('base64url') };
}

export function openCookie({ secrets, keys }: Parts, context: string, secret: string): Pass | undefined {
  if (secret.length < MIN_LENGTH) return undefined;
  try {
    const [id = '', expiry] = secrets.unseal(Buffer.from(secret, 'base64url').toString(), context).split(' ');
    const issuer = keys.find(id);
    const pass = issuer && { issuer, expiresAtMs: Number(expiry) };
    return pass && isCurrent(pass) ? pass : undefined;
  } catch {
    return undefined;
  }
}
