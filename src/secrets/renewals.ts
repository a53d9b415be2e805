import type { AuditLog } from '../audit/audit-log.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { type Poster, PostFailure } from '../core/post.ts';
import { posterFor } from '../gate/poster.ts';
import type { Catalogue } from './catalogue.ts';
import type { Renewal, Secret } from './secret.ts';
import type { SecretShelf } from './secret-shelf.ts';
import { askForToken } from './token-endpoint.ts';

/** For a reply that gives no life. */
const DEFAULT_LIFE_SECONDS = 300;
/** A guest sets the pace of requests. It must not set that of calls to a failing endpoint. */
const RETRY_AFTER_MS = 5000;

interface State {
  token?: { value: string; usableUntilMs: number };
  /** No call is made before this. */
  renewAtMs: number;
  /** Why the last call failed, if it did. */
  failure?: string;
  call?: Promise<void>;
}

interface Parts {
  shelf: SecretShelf;
  catalogue: Catalogue;
  config: LiveConfig;
  audit: AuditLog;
}

/** Access tokens from OAuth endpoints. They are fetched when they are needed, and kept in memory only. */
export class Renewals {
  readonly #parts: Parts;
  readonly #post: Poster;
  readonly #states = new WeakMap<Secret, State>();
  readonly #calls = new Set<Promise<void>>();

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#post = posterFor(() => parts.config.current.gate);
  }

  /** A token in the last quarter of its life is still given, while the next one is fetched. */
  async tokenOf(secret: Secret, renewal: Renewal): Promise<string> {
    const state = this.#states.get(secret) ?? { renewAtMs: 0 };
    this.#states.set(secret, state);
    if (!state.call && state.renewAtMs <= Date.now()) this.#start(secret, renewal, state);
    if (state.token && state.token.usableUntilMs > Date.now()) return state.token.value;
    await state.call;
    if (state.token && !state.failure) return state.token.value;
    throw new StockadeError('denied', `The secret "${secret.name}" cannot be renewed: ${state.failure}`);
  }

  /** A refresh token that is on its way would be lost by a stop. */
  async settle(): Promise<void> {
    await Promise.all(this.#calls);
  }

  #start(secret: Secret, renewal: Renewal, state: State): void {
    const { project, id, name } = secret;
    const call = this.#renew(secret, renewal, state)
      .catch((error: unknown) => {
        const isTheirs = error instanceof PostFailure;
        state.failure = isTheirs
          ? error.message.replace(/^it/, 'its token endpoint')
          : 'the server cannot read or write its data';
        state.renewAtMs = Date.now() + RETRY_AFTER_MS;
        const message = `The secret ${name} was not renewed: ${state.failure}`;
        this.#parts.audit.note({ type: 'secret.renew', project, message, details: { id, name, failed: true } });
      })
      .finally(() => {
        state.call = undefined;
        this.#calls.delete(call);
      });
    state.call = call;
    this.#calls.add(call);
  }

  async #renew(secret: Secret, renewal: Renewal, state: State): Promise<void> {
    const { shelf, catalogue, audit } = this.#parts;
    const { project, id, name } = secret;
    const message = `Renewing the secret ${name}`;
    await audit.recordDurably({ type: 'secret.renew', project, message, details: { id, name, url: renewal.url } });
    const askedAtMs = Date.now();
    const contents = shelf.contentsOf(secret);
    const reply = await askForToken(renewal, contents, this.#post);
    const {
      status,
      error,
      access_token: value,
      refresh_token: next,
      expires_in: seconds = DEFAULT_LIFE_SECONDS,
    } = reply;
    if (status < 200 || status > 299 || error)
      throw new PostFailure(`it answered ${status}${error ? `, ${error}` : ''}`);
    if (renewal.grant === 'refresh_token' && next && next !== contents.value) {
      // The old one is spent, so memory has the new one even if the disk refuses it.
      contents.value = next;
      await catalogue.replaceValue(secret, next);
    }
    if (!value) throw new PostFailure('it sent no access token');
    const lifeMs = Math.max(seconds, 1) * 1000;
    state.token = { value, usableUntilMs: askedAtMs + lifeMs * 0.95 };
    state.renewAtMs = askedAtMs + lifeMs * 0.75;
    state.failure = undefined;
  }
}
