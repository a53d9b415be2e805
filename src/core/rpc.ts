import type { Duplex } from 'node:stream';
import { type PlainError, StockadeError } from './errors.ts';
import { FrameReader } from './frame-stream.ts';
import { jsonFrame } from './frames.ts';
import { MiB } from './units.ts';

export type RpcHandler = (method: string, argument: unknown) => Promise<unknown>;

type Packet = { id: number; method: string; argument: unknown } | { id: number; result?: unknown; error?: PlainError };

const MAX_OPEN_CALLS = 16_384;
const MAX_UNREAD_BYTES = 128 * MiB;

const answerNothing: RpcHandler = (method) =>
  Promise.reject(new StockadeError('not_implemented', `There is no call "${method}"`));

/** Calls of plain data, in both directions, over one stream. A handler must validate what it is given. */
export class RpcPeer {
  /** Resolves when the stream has ended, after every open call has been failed. */
  readonly closed: Promise<void>;
  readonly #stream: Duplex;
  readonly #name: string;
  readonly #waiting = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  #nextId = 0;
  #answering = 0;

  constructor(stream: Duplex, options: { name: string; maxMessageBytes: number; handler?: RpcHandler }) {
    this.#stream = stream;
    this.#name = options.name;
    this.closed = this.#read(new FrameReader(stream, options.maxMessageBytes), options.handler)
      .catch(() => {})
      .then(() => {
        stream.destroy();
        for (const { reject } of this.#waiting.values()) reject(this.#lost());
        this.#waiting.clear();
      });
  }

  call(method: string, argument: unknown): Promise<unknown> {
    if (this.#stream.destroyed) return Promise.reject(this.#lost());
    const id = this.#nextId++;
    this.#send({ id, method, argument });
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }

  close(): void {
    this.#stream.destroy();
  }

  async #read(frames: FrameReader, handler: RpcHandler = answerNothing): Promise<void> {
    for await (const frame of frames) {
      if (frame.kind !== 'message') return;
      const packet = frame.value as Packet;
      const { id } = packet;
      if (typeof id !== 'number') return;
      if ('method' in packet) {
        const { method, argument } = packet;
        void this.#answer(id, () => handler(method, argument));
        continue;
      }
      const waiter = this.#waiting.get(id);
      if (packet.error) waiter?.reject(StockadeError.revive(packet.error));
      else waiter?.resolve(packet.result);
      // Last, so that a call whose error cannot be read fails with the connection.
      this.#waiting.delete(id);
    }
  }

  async #answer(id: number, work: () => Promise<unknown>): Promise<void> {
    try {
      if (++this.#answering > MAX_OPEN_CALLS)
        throw new StockadeError('exhausted', `There are ${MAX_OPEN_CALLS} calls open`);
      this.#send({ id, result: await work() });
    } catch (error) {
      this.#send({ id, error: StockadeError.from(error).toJSON() });
    } finally {
      this.#answering--;
    }
  }

  #send(packet: Packet): void {
    // A peer that asks and does not read must not fill our memory.
    if (this.#stream.writableLength > MAX_UNREAD_BYTES) this.#stream.destroy();
    if (this.#stream.writable) this.#stream.write(jsonFrame('message', packet));
  }

  #lost(): StockadeError {
    return new StockadeError('unavailable', `The connection to ${this.#name} was lost`, { hint: 'Try again.' });
  }
}
