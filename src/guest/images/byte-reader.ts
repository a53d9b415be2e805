import { crc32 } from 'node:zlib';
import { refused } from './tar-entry.ts';

/** Reads counted runs of bytes from a stream of chunks, and copies only those that span two. */
export class ByteReader {
  readonly #source: AsyncIterator<Buffer>;
  #chunk: Buffer = Buffer.alloc(0);
  #at = 0;
  #before = 0;
  #summedTo = 0;
  #crc = 0;

  constructor(source: AsyncIterable<Buffer>) {
    this.#source = source[Symbol.asyncIterator]();
  }

  get position(): number {
    return this.#before + this.#at;
  }

  /** Of all that has been read. */
  crc(): number {
    if (this.#at > this.#summedTo) this.#crc = crc32(this.#chunk.subarray(this.#summedTo, this.#at), this.#crc);
    this.#summedTo = this.#at;
    return this.#crc;
  }

  async isAtEnd(): Promise<boolean> {
    while (this.#at === this.#chunk.length) {
      this.crc();
      const next = await this.#source.next();
      if (next.done) return true;
      this.#before += this.#chunk.length;
      this.#chunk = next.value;
      this.#at = this.#summedTo = 0;
    }
    return false;
  }

  /** At least one byte and at most `maxBytes`, or undefined at the end. */
  async some(maxBytes: number): Promise<Buffer | undefined> {
    if (this.#at === this.#chunk.length && (await this.isAtEnd())) return undefined;
    const piece = this.#chunk.subarray(this.#at, this.#at + maxBytes);
    this.#at += piece.length;
    return piece;
  }

  async exactly(length: number): Promise<Buffer> {
    if (this.#at + length <= this.#chunk.length) return this.#chunk.subarray(this.#at, (this.#at += length));
    const pieces: Buffer[] = [];
    for await (const piece of this.until(this.position + length)) pieces.push(piece);
    return Buffer.concat(pieces);
  }

  async *until(position: number): AsyncGenerator<Buffer> {
    while (this.position < position) yield await this.#needed(position);
  }

  async skipTo(position: number): Promise<void> {
    while (this.position < position) await this.#needed(position);
  }

  async close(): Promise<void> {
    await this.#source.return?.();
  }

  async #needed(position: number): Promise<Buffer> {
    const piece = await this.some(position - this.position);
    if (!piece) throw refused('it is cut short');
    return piece;
  }
}

/** At least the first `length` bytes, if there are that many, and the stream as if they had not been read. */
export async function peek(
  source: AsyncIterable<Buffer> | Iterable<Buffer>,
  length: number,
): Promise<{ head: Buffer; whole: AsyncIterable<Buffer> }> {
  const rest = (async function* () {
    yield* source;
  })();
  const pieces: Buffer[] = [];
  for (let size = 0; size < length; ) {
    const next = await rest.next();
    if (next.done) break;
    pieces.push(next.value);
    size += next.value.length;
  }
  const head = Buffer.concat(pieces);
  async function* whole(): AsyncGenerator<Buffer> {
    try {
      if (head.length > 0) yield head;
      yield* rest;
    } finally {
      await rest.return();
    }
  }
  return { head, whole: whole() };
}
