import { BROKER } from '../core/host-paths.ts';
import { randomHex, sameSecret, sha256 } from '../core/ids.ts';

export interface Budget {
  usd?: number;
  tokens?: number;
}

/** What a session's sandboxes have in common. The broker keeps spend, history and objects under its id. */
export interface SessionTerms {
  id: string;
  /** It applies besides the policy's. */
  budget?: Budget;
  /** The caller's own keys, by provider, in place of the operator's. They never enter the sandbox. */
  providerKeys?: Record<string, string>;
}

/** One sandbox's part in a session. */
export interface SessionGrant extends SessionTerms {
  /** It is good only on this sandbox's own channel. */
  token: string;
  /** Of the tokens that processes have brought along in stored memory. On this channel they stand for `token`. */
  formerHashes?: string[];
}

const MAX_FORMER_TOKENS = 32;

export function grantSession(terms: SessionTerms, formerHashes?: string[]): SessionGrant {
  return { ...terms, token: `stk_${randomHex(40)}`, formerHashes };
}

export function acceptsToken({ token, formerHashes }: SessionGrant, given: string): boolean {
  return sameSecret(given, token) || formerHashes?.includes(sha256(given)) === true;
}

/** Of the tokens that its processes may hold. The oldest is kept with the newest, since a start command has that one. */
export function tokenHashesOf(grant: SessionGrant | undefined): string[] {
  if (!grant) return [];
  const hashes = [...new Set([...(grant.formerHashes ?? []), sha256(grant.token)])];
  return hashes.toSpliced(1, Math.max(hashes.length - MAX_FORMER_TOKENS, 0));
}

/** The three values, and the same again under the names that the providers' clients read. */
export function sessionVariables({ id, token }: SessionGrant): Record<string, string> {
  return {
    SESSION_ID: id,
    SESSION_TOKEN: token,
    CONTROL_PLANE_URL: BROKER.url,
    OPENAI_BASE_URL: `${BROKER.url}/openai/v1`,
    OPENAI_API_KEY: token,
    ANTHROPIC_BASE_URL: `${BROKER.url}/anthropic`,
    ANTHROPIC_API_KEY: token,
  };
}
