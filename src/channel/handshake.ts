/**
 * Pipes have no connections, so a session on them begins with a handshake. The host writes a nonce to `attention`. The
 * agent drops its session and echoes the nonce. The host discards up to the echo and sends the nonce ahead of its own
 * bytes, and the agent discards up to that.
 */

/** Its only line end is its last byte, so the start of one that was cut short cannot spoil the next. */
export const NONCE_BYTES = 33;
const LINE_END = 0x0a;

export function nonceFrom(random: Buffer): Buffer {
  return Buffer.from(`${random.toString('hex').slice(0, NONCE_BYTES - 1)}\n`);
}

/** Discards a stream up to the end of a nonce. */
export class Seeker {
  readonly #nonce: Buffer;
  #tail = Buffer.alloc(0);

  constructor(nonce: Buffer) {
    this.#nonce = nonce;
  }

  /** Gives the part of `chunk` that follows the nonce, once that has come. */
  after(chunk: Buffer): Buffer | undefined {
    const bytes = Buffer.concat([this.#tail, chunk]);
    const at = bytes.indexOf(this.#nonce);
    if (at >= 0) return bytes.subarray(at + NONCE_BYTES);
    this.#tail = Buffer.from(bytes.subarray(-NONCE_BYTES));
    return undefined;
  }
}

/** Reads `attention`. */
export class Attention {
  #tail = Buffer.alloc(0);

  /** The last nonce that `chunk` completes. Those before it are from hosts that have gone. */
  latest(chunk: Buffer): Buffer | undefined {
    const bytes = Buffer.concat([this.#tail, chunk]);
    const end = bytes.lastIndexOf(LINE_END) + 1;
    this.#tail = bytes.subarray(end).subarray(-NONCE_BYTES);
    return end >= NONCE_BYTES ? bytes.subarray(end - NONCE_BYTES, end) : undefined;
  }
}
