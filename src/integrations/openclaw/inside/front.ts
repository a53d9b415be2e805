import { createServer, type IncomingHttpHeaders, type IncomingMessage, request, type Server } from 'node:http';
import { connect } from 'node:net';
import { pipeline } from 'node:stream';

export interface Gateway {
  port: number;
  ready: Promise<void>;
  isHealthy(): Promise<boolean>;
}

/**
 * OpenClaw refuses a proxy whose client is on loopback, as a browser on Stockade's host is. Whoever got this far holds
 * the deployment's token, and is passed on as local. Another site's Origin stays, for OpenClaw to refuse.
 */
function asLocal({ headers }: IncomingMessage, port: number): IncomingHttpHeaders {
  const host = `127.0.0.1:${port}`;
  const kept = Object.entries(headers).filter(([name]) => !name.startsWith('x-forwarded-'));
  const isOwnPage = headers.origin === `${headers['x-forwarded-proto']}://${headers['x-forwarded-host']}`;
  return { ...Object.fromEntries(kept), host, ...(isOwnPage && { origin: `http://${host}` }) };
}

/** Stands between the deployment's port and the gateway. Requests wait until that is ready. */
export function front(gateway: Gateway, healthPath: string): Server {
  const { port, ready } = gateway;
  const server = createServer({ requestTimeout: 0, keepAliveTimeout: 0 }, async (incoming, response) => {
    if (incoming.url === healthPath) return void response.writeHead((await gateway.isHealthy()) ? 200 : 503).end();
    await ready;
    if (response.destroyed) return;
    const { method, url: path } = incoming;
    const outgoing = request({ host: '127.0.0.1', port, method, path, headers: asLocal(incoming, port), agent: false });
    outgoing.on('error', () => response.destroy());
    outgoing.on('response', (reply) => {
      response.writeHead(reply.statusCode ?? 502, reply.rawHeaders).flushHeaders();
      pipeline(reply, response, () => {});
    });
    response.on('close', () => outgoing.destroy());
    incoming.pipe(outgoing);
  });
  return server.on('upgrade', async (incoming, socket, head) => {
    socket.on('error', () => {});
    await ready;
    const lines = Object.entries(asLocal(incoming, port)).map(([name, value]) => `${name}: ${value}\r\n`);
    const upstream = connect(port, '127.0.0.1');
    upstream.write(`${incoming.method} ${incoming.url} HTTP/1.1\r\n${lines.join('')}\r\n`, 'latin1');
    upstream.write(head);
    pipeline(socket, upstream, socket, () => {});
  });
}
