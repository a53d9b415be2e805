import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { connect } from 'node:net';
import type { Duplex } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { StockadeError } from '../../core/errors.ts';
import { SERVICE_PORTS } from '../../core/service-ports.ts';
import { closeAfterFlush, splice } from '../../core/splice.ts';
import { SOCKET_OPTIONS } from '../relay.ts';
import { DEVTOOLS, send } from './devtools.ts';

/** These all mean the browser that runs now, so a client need not ask for its path, nor ask again after a restart. */
const WHOLE_BROWSER = /^\/(devtools\/browser(\/[\w-]*)?)?(\?|$)/;

/** Has Chromium running, and gives the path of its WebSocket. */
export type Ready = (wish: { withPage: boolean }) => Promise<string>;

/** Chromium names itself by the Host header, which for a client outside is not what that client called. */
function forOutside(body: string, { headers }: IncomingMessage): string {
  const called = JSON.stringify(headers['x-forwarded-host']).slice(1, -1);
  const scheme = headers['x-forwarded-proto'] === 'https' ? 'wss' : 'ws';
  return body
    .replaceAll(`"ws://${headers.host}/`, () => `"${scheme}://${called}/`)
    .replaceAll(`ws=${headers.host}/`, () => `${scheme}=${called}/`);
}

async function passRequest(request: IncomingMessage, response: ServerResponse, ready: Ready): Promise<void> {
  const { method, url: path = '/', headers } = request.resume();
  await ready({ withPage: false });
  const reply = await send({ method, path, headers: { ...headers, connection: 'close', 'content-length': 0 } });
  const { 'content-length': _, ...rest } = reply.headers;
  response.writeHead(reply.statusCode as number, rest);
  if (path.startsWith('/json') && headers['x-forwarded-host']) response.end(forOutside(await text(reply), request));
  else await pipeline(reply, response);
}

async function passUpgrade({ url = '/', rawHeaders }: IncomingMessage, client: Duplex, ready: Ready): Promise<void> {
  const isWhole = WHOLE_BROWSER.test(url);
  const path = await ready({ withPage: isWhole });
  const chromium = connect({ ...SOCKET_OPTIONS, ...DEVTOOLS });
  await once(chromium, 'connect');
  const headers = rawHeaders.map((part, index) => (index % 2 ? `${part}\r\n` : `${part}: `)).join('');
  chromium.write(`GET ${isWhole ? path : url} HTTP/1.1\r\n${headers}\r\n`, 'latin1');
  splice(client, chromium);
}

const reasonOf = (error: unknown): string => `stockade: ${StockadeError.from(error).message}\n`;

/**
 * Listens where clients expect Chromium, whether or not it runs. Host and Origin are passed on as they came, so its own
 * checks still keep the pages that it shows from driving it.
 */
export async function openCdpPort(ready: Ready): Promise<Server> {
  const server = createServer({ noDelay: true }, (request, response) =>
    passRequest(request, response, ready).catch((error) =>
      response.headersSent ? response.destroy() : response.writeHead(503).end(reasonOf(error)),
    ),
  );
  server.on('upgrade', (request: IncomingMessage, client: Duplex, head: Buffer) => {
    client.on('error', () => {}).unshift(head);
    passUpgrade(request, client, ready).catch((error) =>
      closeAfterFlush(client.end(`HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n\r\n${reasonOf(error)}`)),
    );
  });
  await once(server.listen(SERVICE_PORTS.cdp, '127.0.0.1'), 'listening');
  return server;
}
