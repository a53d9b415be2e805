import type { Socket } from 'node:net';
import { ERROR_TABLE } from '../../core/errors.ts';
import { TLS_FIRST_BYTE } from '../listener.ts';

export const MAX_WAIT_MS = 30_000;
const MAX_WAITING = 4096;
const REFUSAL_MS = 1000;

/** In plain HTTP it says why. A client of TLS can only be closed on, since the certificate is the leader's to show. */
function refuse(socket: Socket, why: string): void {
  const code = ERROR_TABLE.unavailable.http;
  const message = `${why}. Try again; the replicas' logs say what they are waiting for.`;
  const body = JSON.stringify({ code, message, error_code: 'unavailable' });
  const head = `HTTP/1.1 ${code} Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\nConnection: close`;
  setTimeout(() => socket.destroy(), REFUSAL_MS).unref();
  socket.once('data', (first: Buffer) => {
    if (first[0] === TLS_FIRST_BYTE) socket.destroy();
    else socket.end(`${head}\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
  });
}

/** Connections that nobody can take yet, in their order. Nothing is read from them, beyond what Node buffers. */
export class WaitingRoom {
  readonly #waiting = new Map<Socket, NodeJS.Timeout>();
  readonly #pass: (socket: Socket) => boolean;
  readonly #limits: { waitMs: number; size: number };

  /** `pass` gives false if the connection must wait. */
  constructor(pass: (socket: Socket) => boolean, limits = { waitMs: MAX_WAIT_MS, size: MAX_WAITING }) {
    this.#pass = pass;
    this.#limits = limits;
  }

  get size(): number {
    return this.#waiting.size;
  }

  enter(socket: Socket): void {
    const { waitMs, size } = this.#limits;
    // Node keeps an address that has been read, and has none to give after a reset.
    if (!socket.on('error', () => {}).remoteAddress || !socket.localAddress) return void socket.destroy();
    if (this.size >= size)
      return void refuse(socket, `${size} connections are already waiting for the cluster's leader`);
    const timer = setTimeout(() => {
      this.#leave(socket);
      refuse(socket, `No replica of the cluster has been serving for ${waitMs / 1000} s`);
    }, waitMs);
    this.#waiting.set(socket, timer);
    socket.once('close', () => this.#leave(socket));
    this.advance();
  }

  advance(): void {
    for (const socket of this.#waiting.keys()) {
      if (!socket.destroyed && !this.#pass(socket)) return;
      this.#leave(socket);
    }
  }

  #leave(socket: Socket): void {
    clearTimeout(this.#waiting.get(socket));
    this.#waiting.delete(socket);
  }
}
