import { IncomingMessage, type Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { splice } from '../core/splice.ts';

export function hasBody({ headers }: IncomingMessage): boolean {
  return 'transfer-encoding' in headers || Number(headers['content-length']) > 0;
}

/**
 * Node gives up the connection of every request that offers an upgrade, body unread, and curl and Java offer HTTP/2
 * on ordinary calls. It goes by `upgrade`, which it first sets itself, so this is where an offer can be passed over.
 */
export class ServedRequest extends IncomingMessage {
  declare offersUpgrade: boolean;

  get upgrade(): boolean {
    if (!this.offersUpgrade || this.method !== 'GET') return this.method === 'CONNECT';
    return !hasBody(this) && !/\bh2c?\b/i.test(this.headers.upgrade ?? 'h2c');
  }

  set upgrade(offered: boolean) {
    this.offersUpgrade = offered;
  }
}

/** The protocol that the client asks for, if the connection is ours to hand over. */
export function upgradeOf(request: IncomingMessage): string | undefined {
  return (request as ServedRequest).upgrade ? request.headers.upgrade : undefined;
}

/** Has upgrades pass the same checks and routes as other requests. A handler replies as usual, or calls `switchProtocols`. */
export function routeUpgrades(server: Server): void {
  server.on('upgrade', (request: IncomingMessage, socket: Socket, head: Buffer) => {
    const response = new ServerResponse(request);
    try {
      response.assignSocket(socket);
    } catch {
      // The reply to an earlier request is still on its way.
      return void socket.destroy();
    }
    response.shouldKeepAlive = false;
    response.once('finish', () => socket.destroySoon());
    socket.on('drain', () => response.emit('drain')).once('end', hangUp);
    if (head.length > 0) socket.unshift(head);
    server.emit('request', request, response);
  });
}

function hangUp(this: Socket): void {
  this.destroy();
}

/** Answers 101, and joins the client to `guest`. The headers must already be fit to send. */
export function switchProtocols(
  { socket }: IncomingMessage,
  response: ServerResponse,
  headers: string[],
  guest: Duplex,
): void {
  response.writeHead(101, ['Connection', 'Upgrade', ...headers]).flushHeaders();
  splice(socket.off('end', hangUp), guest);
}
