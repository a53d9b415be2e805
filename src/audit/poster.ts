import { request as plainRequest } from 'node:http';
import { request as secureRequest } from 'node:https';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import type { Sensitive } from '../core/sensitive.ts';
import { formatDuration } from '../core/units.ts';
import { VERSION } from '../core/version.ts';

export interface Post {
  url: Sensitive;
  headers: Record<string, string>;
  body: string;
  timeoutMs: number;
  signal: AbortSignal;
}

/** Sends to the operator's own receivers. It follows no redirect, reads no reply, and its errors do not quote the URL. */
export class Poster {
  readonly #trust: () => string[];
  #cached: { trust: string[]; context: SecureContext } | undefined;

  /** `trust` gives the CAs to believe besides Node's own. */
  constructor(trust: () => string[]) {
    this.#trust = trust;
  }

  /** Resolves on a 2xx. */
  post({ url, headers, body, timeoutMs, signal }: Post): Promise<void> {
    return new Promise((resolve, reject) => {
      const target = new URL(url.sensitive);
      const options = {
        method: 'POST',
        headers: { ...headers, 'User-Agent': `Stockade/${VERSION}` },
        agent: false,
        signal,
      };
      const request =
        target.protocol === 'https:'
          ? secureRequest(target, { ...options, ...{ secureContext: this.#context() }, rejectUnauthorized: true })
          : plainRequest(target, options);
      const finish = (problem?: string): void => {
        clearTimeout(timer);
        request.destroy();
        if (problem) reject(new Error(problem));
        else resolve();
      };
      const timer = setTimeout(finish, timeoutMs, `no answer within ${formatDuration(timeoutMs)}`);
      request.on('error', ({ code }: NodeJS.ErrnoException) => finish(`the connection failed (${code})`));
      request.once('response', ({ statusCode = 0 }) =>
        finish(statusCode >= 200 && statusCode < 300 ? undefined : `it answered ${statusCode}`),
      );
      request.end(body);
    });
  }

  /** Reading the roots takes tens of milliseconds. */
  #context(): SecureContext {
    const trust = this.#trust();
    if (this.#cached?.trust !== trust)
      this.#cached = { trust, context: createSecureContext({ ca: [...rootCertificates, ...trust] }) };
    return this.#cached.context;
  }
}
