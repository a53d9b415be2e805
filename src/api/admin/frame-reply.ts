import type { ServerResponse } from 'node:http';

export function beginFrames(response: ServerResponse): ServerResponse {
  return response.writeHead(200, { 'Content-Type': 'application/octet-stream', 'Content-Security-Policy': 'sandbox' });
}
