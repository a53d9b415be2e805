import type { IncomingMessage } from 'node:http';
import { type Endpoint, type Host, parseEndpoint } from './hostname.ts';

/** A request of the server's own: to a token endpoint, the audit sink or a webhook. */
export interface Post {
  /** Its `user:password@` becomes Basic auth, unless `headers` has an Authorization. */
  url: string;
  headers: Record<string, string>;
  body: string;
  /** For all of it, the reading of the reply included. */
  timeoutMs: number;
  signal?: AbortSignal;
}

/** It follows no redirect, and closes the connection when `read` is through. Whatever fails, it throws a `PostFailure`. */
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
