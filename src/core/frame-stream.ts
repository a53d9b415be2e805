import type { Readable, Writable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { StockadeError } from './errors.ts';
import { type Frame, FrameDecoder } from './frames.ts';

/** A peer that packs a read with tiny frames must not hold the event loop. */
const FRAMES_PER_TURN = 256;

/** Pulls frames from a stream. It reads no further than the consumer has asked, which is the back-pressure. */
export class FrameReader {
  readonly #stream: Readable;
  readonly #decoder: FrameDecoder;
  #pending: Iterator<Frame> | undefined;
  #wake: (() => void) | undefined;
  #count = 0;
  #stopped = false;

  constructor(stream: Readable, maxJsonBytes?: number) {
    this.#stream = stream;
    this.#decoder = new FrameDecoder(maxJsonBytes);
    const wake = (): void => this.#wake?.();
    // A broken stream shows as an end with no `done` frame, so its error needs no other path.
    stream.on('readable', wake).on('end', wake).on('close', wake).on('error', wake);
  }

  /** The next frame, or undefined once the stream has ended, broken or been given up. */
  async next(): Promise<Frame | undefined> {
    if (++this.#count % FRAMES_PER_TURN === 0) await nextTurn();
    while (!this.#stopped) {
      const decoded = this.#pending?.next();
      if (decoded && !decoded.done) return decoded.value;
      const chunk: Buffer | null = this.#stream.read();
      if (chunk) this.#pending = this.#decoder.push(chunk);
      else if (this.#stream.readableEnded || this.#stream.destroyed) break;
      else await new Promise<void>((resolve) => (this.#wake = resolve));
    }
    return undefined;
  }

  /** Ends any wait in `next`, and throws away what is still to come so that the stream can close. */
  discard(): void {
    this.#stopped = true;
    this.#wake?.();
    this.#stream.removeAllListeners('readable').resume();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Frame> {
    for (let frame = await this.next(); frame; frame = await this.next()) yield frame;
  }
}

/** Writes, and waits while the stream is full. Rejects if the other side has gone. */
export async function send(stream: Writable, bytes: Buffer | string): Promise<void> {
  if (stream.destroyed || stream.writableEnded) throw peerGone();
  if (stream.write(bytes)) return;
  await new Promise<void>((resolve, reject) => {
    const drained = (): void => {
      stream.off('close', closed);
      resolve();
    };
    const closed = (): void => {
      stream.off('drain', drained);
      reject(peerGone());
    };
    stream.once('drain', drained).once('close', closed);
  });
}

function peerGone(): StockadeError {
  return new StockadeError('unavailable', 'The connection was closed before all was sent');
}
