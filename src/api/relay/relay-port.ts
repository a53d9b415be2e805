import type { Server, Socket } from 'node:net';
import type { ReplicaTls } from '../../link/replica-tls.ts';
import type { Arrival } from '../address.ts';
import { BEAT_MS, farewell, type LeaderState, onGreeting, onMessages, passCuts, send } from './protocol.ts';

/** A follower's node can vanish with no reset, and what its clients held must then be let go. */
const KEEP_ALIVE_MS = 10_000;

export interface Destination {
  accept(socket: Socket, arrival: Arrival): void;
  /** A follower is stopping, and its clients should move to another. */
  retire(relay: string): void;
}

/** Where followers reach this replica, should it lead. What comes in here is never relayed again, so there are no loops. */
export class RelayPort {
  destination: Destination | undefined;
  readonly #server: Server;
  readonly #workerPort: number;
  readonly #watches = new Set<Socket>();
  #state: LeaderState = 'standing-by';

  constructor(tls: ReplicaTls, workerPort: number) {
    this.#server = tls.serveReplicas((socket) => this.#greet(passCuts(socket)));
    this.#workerPort = workerPort;
    setInterval(() => this.announce(this.#state), BEAT_MS).unref();
  }

  get state(): LeaderState {
    return this.#state;
  }

  announce(state: LeaderState): void {
    this.#state = state;
    for (const watch of this.#watches) if (!watch.writableNeedDrain) this.#beat(watch);
  }

  accept(socket: Socket): void {
    socket.on('error', () => {}).setKeepAlive(true, KEEP_ALIVE_MS);
    this.#server.emit('connection', socket);
  }

  #greet(socket: Socket): void {
    onGreeting(socket, ({ relay, client }) => {
      if (!client) this.#watch(socket, relay);
      else if (this.destination) this.destination.accept(socket, { ...client, relay });
      else socket.destroy();
    });
  }

  #watch(socket: Socket, relay: string): void {
    this.#watches.add(socket.once('close', () => this.#watches.delete(socket)));
    onMessages(socket, farewell, () => this.destination?.retire(relay));
    this.#beat(socket);
  }

  #beat(watch: Socket): void {
    send(watch, { state: this.#state, workerPort: this.#workerPort });
  }
}
