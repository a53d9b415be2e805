export type Bytes = AsyncIterable<Buffer>;

/** Reads a stream in pieces of the sizes that are asked for. */
export class ByteReader {
  readonly #source: AsyncIterator<Buffer>;
  #rest: Buffer = Buffer.alloc(0);

  constructor(source: Bytes) {
    this.#source = source[Symbol.asyncIterator]();
  }

  /** Fewer bytes only at the end. */
  async read(length: number): Promise<Buffer> {
    const pieces: Buffer[] = [];
    let missing = length;
    while (missing > 0 && !(await this.isAtEnd())) {
      const piece = this.#rest.subarray(0, missing);
      this.#rest = this.#rest.subarray(piece.length);
      pieces.push(piece);
      missing -= piece.length;
    }
    return pieces.length === 1 ? (pieces[0] as Buffer) : Buffer.concat(pieces);
  }

  async isAtEnd(): Promise<boolean> {
    while (this.#rest.length === 0) {
      const next = await this.#source.next();
      if (next.done) return true;
      this.#rest = next.value;
    }
    return false;
  }

  /** All that has not been read. */
  async *rest(): AsyncGenerator<Buffer> {
    try {
      while (!(await this.isAtEnd())) yield await this.read(this.#rest.length);
    } finally {
      await this.close();
    }
  }

  async close(): Promise<void> {
    await this.#source.return?.();
  }
}

/** Pieces of `size` bytes, and a last one that may be shorter. An empty stream gives one empty piece. */
export async function* piecesOf(
  source: Bytes,
  size: (index: number) => number,
): AsyncGenerator<{ bytes: Buffer; index: number; isLast: boolean }> {
  const reader = new ByteReader(source);
  try {
    for (let index = 0, isLast = false; !isLast; index++) {
      const bytes = await reader.read(size(index));
      isLast = await reader.isAtEnd();
      yield { bytes, index, isLast };
    }
  } finally {
    await reader.close();
  }
}

export async function drain(source: Bytes): Promise<void> {
  for await (const _ of source);
}
