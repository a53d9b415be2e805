import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Arrival } from '../api/address.ts';
import { createHttpServer } from '../api/http-server.ts';
import { Listener } from '../api/listener.ts';
import { Connections } from '../api/relay/connections.ts';
import type { Destination } from '../api/relay/relay-port.ts';
import type { Composed } from './compose.ts';

/** All clients wait during this, so it is short. */
const LAST_REQUESTS_MS = 2000;
/** For a connection that a follower sent on before it heard of the hand-over. */
const IN_TRANSIT_MS = 50;

/** Gives up without a word after `withinMs`. */
export async function waitUntil(isDone: () => boolean, withinMs: number): Promise<void> {
  for (const giveUpAt = performance.now() + withinMs; !isDone() && performance.now() < giveUpAt; ) await sleep(10);
}

/** The API of the replica that leads. */
export class Leader implements Destination {
  readonly #composed: Composed;
  readonly #listener: Listener;
  readonly #connections: Connections;
  /** Those that were open when it was told to stop. */
  #early = new Set<Socket>();

  constructor(composed: Composed, port: number) {
    const { services } = composed;
    const http = createHttpServer(services);
    services.address.port = port;
    this.#composed = composed;
    this.#listener = new Listener(services, http);
    this.#connections = new Connections(http, services.address);
  }

  accept(socket: Socket, arrival?: Arrival): void {
    if (arrival) this.#composed.services.address.noteRelayed(socket, arrival);
    this.#listener.accept(socket);
  }

  retire(relay: string | undefined): void {
    this.#connections.retire(relay);
  }

  /** New requests are served meanwhile, so a stream that never ends holds up nobody. */
  async finishRequests(withinMs: number): Promise<void> {
    this.retire(undefined);
    this.#early = new Set(this.#connections.all());
    await waitUntil(() => [...this.#early].every(({ destroyed }) => destroyed), withinMs);
  }

  /** Call once no new connection is sent here. The lock is free when this resolves. */
  async handOver(why: string): Promise<void> {
    this.retire(undefined);
    await sleep(IN_TRANSIT_MS);
    await waitUntil(() => this.#connections.all().every((socket) => this.#early.has(socket)), LAST_REQUESTS_MS);
    await this.#listener.close();
    this.#composed.services.audit.note({ type: 'server.stop', message: `Handing over the lead because ${why}` });
    await this.#composed.close(false);
  }
}
