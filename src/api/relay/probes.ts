import { createServer, type Server } from 'node:http';
import { sendJson } from '../../core/json-reply.ts';
import { VERSION } from '../../core/version.ts';

export interface ReplicaStatus {
  role: 'leader' | 'recovering' | 'follower' | 'waiting';
  /** The last that it has heard of. */
  term: number;
  /** Why it should be sent no connections. */
  unready?: string;
}

const TIMEOUT_MS = 10_000;
const CHECK_MS = 1000;

/** A replica answers these itself. Give it sockets with `emit('connection', socket)`. */
export function probeServer(statusNow: () => ReplicaStatus): Server {
  const timeouts = { headersTimeout: TIMEOUT_MS, requestTimeout: TIMEOUT_MS, connectionsCheckingInterval: CHECK_MS };
  const server = createServer(timeouts, ({ url }, response) => {
    const status = { ...statusNow(), version: VERSION };
    if (url === '/live' || url === '/status') sendJson(response, 200, status);
    else if (url === '/ready') sendJson(response, status.unready ? 503 : 200, status);
    else sendJson(response, 404, { message: 'This port has /live, /ready and /status' });
  });
  // Node enforces no timeouts until it has seen this.
  server.emit('listening');
  return server;
}
