import type { IncomingMessage } from 'node:http';
import { type Endpoint, type Host, parseEndpoint } from './hostname.ts';

/** A request of the server's own: to a token endpoint, the audit sink, a webhook, a registry or a bucket. */
export interface Post {
  /** Its `user:password@` becomes Basic auth, unless `headers` has an Authorization. */
  url: string;
  /** POST, if unset. */
  method?: string;
  headers: Record<string, string>;
  /** A stream is sent in chunks, unless `headers` has a Content-Length. */
  body?: string | Buffer | AsyncIterable<Buffer>;
  /** For all of it, the reading of the reply included. */
  timeoutMs?: number;
  /** How long the connection may carry nothing. */
  idleMs?: number;
  signal?: AbortSignal;
  /** Dial this, unchecked and through no proxy, in place of the URL's host. */
  via?: Endpoint;
  /**
   * For a URL that the operator did not choose. Of the addresses that its host leads to, this gives those that may be
   * dialled, or throws a denial. `own` are this machine's.
   */
  admit?(found: Host[], own: Host[]): Host[];
}

/**
 * It follows no redirect, and closes the connection when `read` is through. A `StockadeError` from `read`, `admit` or the
 * body passes as it is. Whatever else fails, it throws a `PostFailure`.
 */
export type Poster = <T>(post: Post, read: (reply: IncomingMessage) => T | Promise<T>) => Promise<T>;

/** Its message calls the receiver "it", and holds neither the URL nor anything that the receiver wrote. */
export class PostFailure extends Error {}

export interface PostTarget extends Endpoint {
  tls: boolean;
  /** What is sent there never leaves the machine. Names under `localhost` do not count: a resolver may answer for them. */
  isLocal: boolean;
}

const isLocal = (host: Host): boolean => /^(localhost|127(\.\d+){3}|::1)$/.test(host);

/** Undefined if nothing can be posted to this URL. */
export function postTargetOf(text: string): PostTarget | undefined {
  const url = /^https?:\/\//i.test(text) ? URL.parse(text) : null;
  const tls = url?.protocol === 'https:';
  const endpoint = url ? parseEndpoint(url.host, tls ? 443 : 80) : undefined;
  return endpoint && { ...endpoint, tls, isLocal: isLocal(endpoint.host) };
}

/** A `read` for a receiver whose reply says no more than whether it took the request. */
export function requireSuccess({ statusCode = 0 }: IncomingMessage): void {
  if (statusCode < 200 || statusCode > 299) throw new PostFailure(`it answered ${statusCode}`);
}

export async function readReply(reply: IncomingMessage, maxBytes: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of reply) {
    size += chunk.length;
    if (size > maxBytes) throw new PostFailure('it sent too long a reply');
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
