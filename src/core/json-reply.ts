import type { ServerResponse } from 'node:http';
import { ERROR_TABLE, type StockadeError } from './errors.ts';

export function sendJson(response: ServerResponse, status: number, body: unknown): void {
  const text = JSON.stringify(body);
  // The SDKs retry a 429 only if this is whole seconds.
  if (status === 429) response.setHeader('Retry-After', '1');
  response
    .writeHead(status, {
      'Content-Type': 'application/json',
      'X-Content-Type-Options': 'nosniff',
      'Content-Length': Buffer.byteLength(text),
    })
    .end(text);
}

/** E2B's clients read the status from `code`. A reply that has begun can only be cut, which no client takes for whole. */
export function sendError(response: ServerResponse, { code, message }: StockadeError): void {
  const status = ERROR_TABLE[code].http;
  if (response.writableEnded) return;
  if (response.headersSent) response.destroy();
  else sendJson(response, status, { code: status, message, error_code: code });
}
