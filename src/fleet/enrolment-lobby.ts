import type { Socket } from 'node:net';
import { TokenBucket } from '../core/token-bucket.ts';

export const MAX_WAITING = 512;
const WAIT_MS = 10_000;
/** Each costs a handshake, which takes a millisecond or two of the leader's one thread. */
const ARRIVALS = { perSecond: 200, burst: 1000 };

/** A TLS socket does not give up the one beneath it, but has the same addresses. */
const keyOf = ({ remoteAddress, remotePort, localAddress, localPort }: Socket): string =>
  [remoteAddress, remotePort, localAddress, localPort].join(' ');

/** Bounds the connections that have not shown a worker's certificate. */
export class Lobby {
  readonly #waiting = new Map<string, { socket: Socket; timer: NodeJS.Timeout }>();
  readonly #arrivals = new TokenBucket(ARRIVALS);

  /** When it is full the oldest goes, so that those who only hold connections open cannot keep a worker out. */
  enter(socket: Socket): boolean {
    if (socket.destroyed || !this.#arrivals.take()) return false;
    const key = keyOf(socket);
    if (this.#waiting.size >= MAX_WAITING) this.#expel(this.#waiting.keys().next().value as string);
    this.#expel(key);
    this.#waiting.set(key, { socket, timer: setTimeout(() => this.#expel(key), WAIT_MS).unref() });
    socket.once('close', () => this.#waiting.get(key)?.socket === socket && this.#expel(key));
    return true;
  }

  /** Lets it stay open. */
  admit(socket: Socket): void {
    this.#take(keyOf(socket));
  }

  close(): void {
    for (const key of this.#waiting.keys()) this.#expel(key);
  }

  #take(key: string): Socket | undefined {
    const { socket, timer } = this.#waiting.get(key) ?? {};
    clearTimeout(timer);
    this.#waiting.delete(key);
    return socket;
  }

  #expel(key: string): void {
    this.#take(key)?.destroy();
  }
}
