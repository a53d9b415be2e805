import { createHmac } from 'node:crypto';
import { StockadeError } from '../../core/errors.ts';
import { sameSecret } from '../../core/ids.ts';
import { newKey } from '../../secrets/cipher.ts';
import type { Secrets } from '../../secrets/secrets.ts';
import type { Store } from '../../store/store.ts';
import type { Owner } from '../shelves.ts';
import { decodeKey, encodeKey } from './object-key.ts';
import type { Method, UrlJson, UrlRequest } from './shapes.ts';

/** Whom a URL is for. With no `issuer`, the id of an API key, it is the session's own and is good only at the broker. */
export interface Bearer extends Owner {
  issuer?: string;
}

const CONTEXT = 'object urls';

export class SignedUrls {
  readonly #store: Store;
  readonly #secrets: Secrets;
  #key: Promise<string> | undefined;

  constructor(store: Store, secrets: Secrets) {
    this.#store = store;
    this.#secrets = secrets;
  }

  async sign(base: string, bearer: Bearer, { key, method, expiresInSeconds }: UrlRequest): Promise<UrlJson> {
    const expires = String(Math.ceil(Date.now() / 1000) + expiresInSeconds);
    const signature = await this.#signature(bearer, key, method, expires);
    const query = new URLSearchParams({ expires, ...(bearer.issuer && { issuer: bearer.issuer }), signature });
    const expiresAt = new Date(Number(expires) * 1000).toISOString();
    return { url: `${base}/${encodeKey(key)}?${query}`, method, expiresAt };
  }

  /** `path` is what follows the base. */
  async verify(
    bearer: Bearer,
    method: string | undefined,
    path: string,
    query: URLSearchParams,
  ): Promise<{ key: string; method: Method }> {
    const key = decodeKey(path);
    const expires = query.get('expires') ?? '';
    if (!key || !sameSecret(query.get('signature') ?? '', await this.#signature(bearer, key, method, expires))) {
      throw new StockadeError(
        'denied',
        `The URL was not signed for ${method} of this object by this session or caller`,
        {
          hint: 'Use it unchanged, with the method that it was asked for.',
        },
      );
    }
    if (Date.now() >= Number(expires) * 1000)
      throw new StockadeError('denied', 'The URL has expired', { hint: 'Ask for another.' });
    return { key, method: method as Method };
  }

  async #signature({ project, session, issuer }: Bearer, ...terms: (string | undefined)[]): Promise<string> {
    this.#key ??= this.#loadKey().catch((error) => {
      this.#key = undefined;
      throw error;
    });
    const text = JSON.stringify([project, session, issuer, ...terms]);
    return createHmac('sha256', await this.#key)
      .update(text)
      .digest('base64url');
  }

  async #loadKey(): Promise<string> {
    const { db } = this.#store;
    const row = await db.selectFrom('object_url_keys').selectAll().executeTakeFirst();
    if (row) return this.#secrets.unseal(row.sealed_key, CONTEXT);
    const key = newKey();
    await db
      .insertInto('object_url_keys')
      .values({ sealed_key: this.#secrets.seal(key, CONTEXT) })
      .execute();
    return key;
  }
}
