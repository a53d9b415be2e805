import type { Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { PublicAddress } from '../address.ts';

/** A close can cross a request on its way. A client that is busy sends its next one sooner, and is told in the reply. */
const IDLE_MS = 500;

interface Connection {
  /** The replica that relays it, if one does. */
  relay: string | undefined;
  /** Unset between two requests, and null before the first. */
  response: ServerResponse | null | undefined;
}

/** The leader's HTTP connections. It moves their clients off a replica that is stopping, with no request cut. */
export class Connections {
  readonly #open = new Map<Socket, Connection>();
  readonly #leaving = new Set<string | undefined>();

  constructor(http: Server, address: PublicAddress) {
    http.on('connection', (socket: Socket) => {
      this.#open.set(socket, { relay: address.arrivalOf(socket).relay, response: null });
      socket.once('close', () => this.#open.delete(socket));
    });
    http.prependListener('request', ({ socket }, response) => {
      const connection = this.#open.get(socket);
      if (!connection) return;
      connection.response = response;
      this.#windDown(socket, connection);
      response.once('close', () => {
        if (connection.response === response) connection.response = undefined;
        this.#windDown(socket, connection);
      });
    });
  }

  all(): Socket[] {
    return [...this.#open.keys()];
  }

  /** Has the connections of one follower, or else all, close after their next reply or when they are idle. */
  retire(relay: string | undefined): void {
    this.#leaving.add(relay);
    for (const [socket, connection] of this.#open) this.#windDown(socket, connection);
  }

  #windDown(socket: Socket, { relay, response }: Connection): void {
    if (!this.#leaving.has(undefined) && !this.#leaving.has(relay)) return;
    if (response) response.shouldKeepAlive = false;
    // It replaces the server's own limit on an idle connection, which the next request lifts.
    else if (response === undefined) socket.setTimeout(IDLE_MS);
  }
}
