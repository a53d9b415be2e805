import { type ClientHttp2Session, connect as connectHttp2 } from 'node:http2';
import { connect, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { MiB } from '../core/units.ts';
import { cut } from './guest-call.ts';
import { HTTP2_SETTINGS, SESSION_WINDOW_BYTES } from './protocol.ts';

/** With the stream window, this bounds what one sandbox can make the server hold. */
export const MAX_STREAMS = 256;
const MAX_RECONNECTS_PER_MINUTE = 3;

export type Fault = { reason: 'lost' | 'violation'; detail: string };

/** The host's end of one sandbox's channel. After `onFault` it is closed for good. */
export class Channel {
  readonly #path: string;
  readonly #onFault: (fault: Fault) => void;
  #socket!: Socket;
  #session!: ClientHttp2Session;
  #streams = 0;
  /** How many bytes the guest may have sent on this session. It earns more only by sending what a caller reads. */
  #allowance = 0;
  #reconnects: number[] = [];
  #closed = false;

  constructor(socketPath: string, onFault: (fault: Fault) => void) {
    this.#path = socketPath;
    this.#onFault = onFault;
    this.#attach();
  }

  get closed(): boolean {
    return this.#closed;
  }

  open(): Duplex {
    if (this.#closed || this.#session.closed || this.#session.destroyed) {
      throw cut();
    }
    if (this.#streams >= MAX_STREAMS) {
      throw new StockadeError('exhausted', `This sandbox has ${MAX_STREAMS} calls open, which is the limit`, {
        hint: 'Disconnect from commands and watches that you no longer follow.',
      });
    }
    const stream = this.#session.request({ ':method': 'POST', ':path': '/' });
    this.#streams++;
    // A stream that is given up may still have a window's worth on its way.
    this.#allowance += 2 * HTTP2_SETTINGS.initialWindowSize;
    // Paused first, so that this listener counts what is read and causes no reading itself.
    stream.pause().on('data', (chunk: Buffer) => (this.#allowance += 3 * chunk.length));
    return stream.on('error', () => {}).once('close', () => this.#streams--);
  }

  /** Call often. Finds a guest that keeps the server busy with pings, settings or other frames that carry nothing. */
  checkForFlood(): void {
    if (this.#socket.bytesRead > this.#allowance + this.#socket.bytesWritten / 16) {
      this.#fail({ reason: 'violation', detail: 'its agent flooded the channel' });
    }
  }

  close(): void {
    this.#closed = true;
    this.#session.destroy();
    this.#socket.destroy();
  }

  #attach(): void {
    const socket = connect(this.#path);
    const session = connectHttp2('http://guest', {
      createConnection: () => socket,
      settings: { ...HTTP2_SETTINGS, maxHeaderListSize: 1024 },
      maxHeaderListPairs: 4,
      maxReservedRemoteStreams: 0,
      maxSessionMemory: MAX_STREAMS,
    });
    this.#socket = socket;
    this.#session = session;
    this.#allowance = MiB;
    session.once('connect', () => session.destroyed || session.setLocalWindowSize(SESSION_WINDOW_BYTES));
    session.on('goaway', () => session.destroy());
    session.on('error', (error: NodeJS.ErrnoException) => {
      if (error.code === 'ERR_HTTP2_ERROR')
        this.#fail({ reason: 'violation', detail: 'its agent sent what is not HTTP/2' });
      else if (['ECONNREFUSED', 'ENOENT'].includes(errnoOf(error) ?? ''))
        this.#fail({ reason: 'lost', detail: 'its agent ended' });
    });
    session.once('close', () => {
      socket.destroy();
      if (this.#closed) return;
      this.#reconnects = [...this.#reconnects.filter((at) => at > Date.now() - 60_000), Date.now()];
      if (this.#reconnects.length <= MAX_RECONNECTS_PER_MINUTE) this.#attach();
      else this.#fail({ reason: 'lost', detail: 'its agent keeps hanging up' });
    });
  }

  #fail(fault: Fault): void {
    if (this.#closed) return;
    this.close();
    this.#onFault(fault);
  }
}
