import type { Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { PublicAddress } from '../address.ts';

interface Connection {
  /** The replica that relays it, if one does. */
  relay: string | undefined;
  /** Unset between two requests, and null before the first. */
  response: ServerResponse | null | undefined;
  isRetired: boolean;
}

/** Knows which connections are between two requests, so that clients can be moved on with no request cut. */
export class InFlight {
  readonly #connections = new Map<Socket, Connection>();
  readonly #leaving = new Set<string>();
  #isLeaving = false;

  constructor(http: Server, address: PublicAddress) {
    http.on('connection', (socket: Socket) => {
      const { relay } = address.arrivalOf(socket);
      const isRetired = this.#isLeaving || (relay !== undefined && this.#leaving.has(relay));
      this.#connections.set(socket, { relay, response: null, isRetired });
      socket.once('close', () => this.#connections.delete(socket));
    });
    http.prependListener('request', ({ socket }, response) => {
      const connection = this.#connections.get(socket);
      if (!connection) return;
      connection.response = response;
      if (connection.isRetired) response.shouldKeepAlive = false;
      response.once('close', () => {
        if (connection.response !== response) return;
        connection.response = undefined;
        if (connection.isRetired) socket.destroySoon();
      });
    });
  }

  /** The connections on which a request has begun, or the first is about to. */
  busy(): Socket[] {
    return [...this.#connections].flatMap(([socket, { response }]) => (response === undefined ? [] : [socket]));
  }

  /**
   * Has the connections of one follower, or else all, close after their next reply. Closing an idle one can cross a
   * request on its way, so that is left until the busy clients have moved.
   */
  retire(relay: string | undefined, closeIdle: boolean): void {
    if (relay === undefined) this.#isLeaving = true;
    else this.#leaving.add(relay);
    for (const [socket, connection] of this.#connections) {
      if (relay !== undefined && connection.relay !== relay) continue;
      connection.isRetired = true;
      if (connection.response) connection.response.shouldKeepAlive = false;
      else if (closeIdle && connection.response === undefined) socket.destroySoon();
    }
  }
}
