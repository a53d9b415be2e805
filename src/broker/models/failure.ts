import type { ServerResponse } from 'node:http';
import type { Provider } from '../../config/providers-section.ts';
import { ERROR_TABLE, type StockadeError } from '../../core/errors.ts';
import { sendJson } from '../../core/json-reply.ts';

const TYPES: Record<number, string> = {
  401: 'authentication_error',
  402: 'billing_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
};

/** As that API's clients read it, in a reply or in a stream. */
export function errorBody(api: Provider['api'], { code, message }: StockadeError): object {
  const status: number = ERROR_TABLE[code].http;
  const type = TYPES[status] ?? (status < 500 ? 'invalid_request_error' : 'api_error');
  const text = `stockade: ${message}`;
  if (api === 'anthropic') return { type: 'error', error: { type, message: text } };
  const quota = status === 402 && { type: 'insufficient_quota', code: 'insufficient_quota' };
  return { error: { message: text, type, param: null, code, ...quota } };
}

export function sendFailure(
  response: ServerResponse,
  api: Provider['api'],
  error: StockadeError,
  status: number = ERROR_TABLE[error.code].http,
): void {
  if (status < 500 && status !== 429) response.setHeader('X-Should-Retry', 'false');
  sendJson(response, status, errorBody(api, error));
}
