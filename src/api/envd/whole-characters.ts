/** How many bytes at the end of `bytes` begin a UTF-8 character that is not yet complete. */
function unfinishedLength(bytes: Buffer): number {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back] as number;
    if (byte < 0x80) return 0;
    if (byte >= 0xc0) return back < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? back : 0;
  }
  return 0;
}

/** Some SDKs decode each chunk of output alone. This moves the cuts off characters, and changes no byte. */
export class WholeCharacters {
  #held: Buffer = Buffer.alloc(0);

  push(chunk: Buffer): Buffer {
    const bytes = this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    const cut = bytes.length - unfinishedLength(bytes);
    this.#held = Buffer.from(bytes.subarray(cut));
    return bytes.subarray(0, cut);
  }

  rest(): Buffer {
    return this.#held;
  }
}
