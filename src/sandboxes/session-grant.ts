import { BROKER } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';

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
}

export function grantSession(terms: SessionTerms): SessionGrant {
  return { ...terms, token: `stk_${randomHex(40)}` };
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
