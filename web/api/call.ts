import { ERROR_TABLE, type ErrorCode, isErrorCode, StockadeError } from '../../src/core/errors.ts';
import { forgetSignIn, signInToken } from './kept-sign-in.ts';

export interface Call {
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string>;
  json?: unknown;
  body?: BodyInit;
  signal?: AbortSignal;
  /** It goes on when the page is closed. */
  keepalive?: boolean;
}

const ADMIN = '/stockade/v1';

/** For a path with ids in it, each of which stays one segment. */
export const path = (parts: TemplateStringsArray, ...ids: string[]): string =>
  String.raw(parts, ...ids.map(encodeURIComponent));

export function remoteError({ error_code, code, message }: Record<string, unknown>, status = 500): StockadeError {
  const byStatus = (Object.keys(ERROR_TABLE) as ErrorCode[]).find((each) => ERROR_TABLE[each].http === status);
  const text = typeof message === 'string' ? message : `The server answered ${status}`;
  return new StockadeError([error_code, code].find(isErrorCode) ?? byStatus ?? 'internal', text);
}

/** Gives a successful reply as it begins, and throws any other. */
export async function open(method: string, route: string, call: Call = {}): Promise<Response> {
  const { query = {}, json, body = JSON.stringify(json), signal, keepalive } = call;
  const url = new URL(route, location.origin);
  for (const [name, value] of Object.entries(query))
    if (value !== undefined && value !== '') url.searchParams.set(name, String(value));
  const token = signInToken();
  const headers = { 'Content-Type': 'application/json', 'X-API-Key': token ?? '', ...call.headers };
  const request = new Request(url, {
    method,
    headers,
    body,
    signal,
    keepalive,
    credentials: 'omit',
    cache: 'no-store',
  });
  const response = await fetch(request).catch(() => {
    signal?.throwIfAborted();
    throw new StockadeError('unavailable', 'The server cannot be reached', {
      hint: 'If it has stopped, run "stockade dashboard" for a new link.',
    });
  });
  // An empty file has no range.
  if (response.ok || response.status === 416) return response;
  const error = remoteError(await response.json().catch(() => ({})), response.status);
  if (response.status === 401 && token && token === headers['X-API-Key']) forgetSignIn(token, error);
  throw error;
}

export async function call<T = void>(method: string, route: string, options?: Call): Promise<T> {
  const text = await (await open(method, route, options)).text();
  return text === '' ? (undefined as T) : JSON.parse(text);
}

export const admin = <T = void>(method: string, route: string, options?: Call): Promise<T> =>
  call<T>(method, ADMIN + route, options);

export const openAdmin = (method: string, route: string, options?: Call): Promise<Response> =>
  open(method, ADMIN + route, options);
