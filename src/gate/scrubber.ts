import { encodedForms } from './secret-forms.ts';

/** A shorter value turns up in replies by chance, and masking it would damage them. */
export const MIN_SCRUBBED_BYTES = 8;

const MASK = '*'.charCodeAt(0);
/** `indexOf` can take the needle's length for each byte that it passes, so it is given only this much of one. */
const HEAD_BYTES = 32;

/** Knuth-Morris-Pratt, which is linear and carries over from chunk to chunk. `indexOf` skips to where it is needed. */
class Needle {
  readonly head: Buffer;
  readonly #bytes: Buffer;
  /** For each length of the needle's start, that of the longest shorter start with which it ends. */
  readonly #borders: Uint32Array;

  constructor(form: string) {
    this.#bytes = Buffer.from(form, 'latin1');
    this.head = this.#bytes.subarray(0, HEAD_BYTES);
    this.#borders = new Uint32Array(form.length + 1);
    for (let at = 1; at < form.length; at++)
      this.#borders[at + 1] = this.#advance(this.#borders[at] as number, form.charCodeAt(at));
  }

  /** `matched` is how much of the needle the bytes before `chunk` end with. Gives the same for its own end. */
  scan(chunk: Buffer, mayHoldHead: boolean, matched: number, found: (start: number, end: number) => void): number {
    const { length } = this.#bytes;
    const tail = chunk.length - this.head.length + 1;
    let reportedTo = -length;
    for (let at = 0; at < chunk.length; ) {
      if (matched === 0 && at < tail) {
        const next = mayHoldHead ? chunk.indexOf(this.head, at) : -1;
        at = next < 0 ? tail : next;
      }
      matched = this.#advance(matched, chunk[at++] as number);
      if (matched < length) continue;
      found(Math.max(at - length, reportedTo), at);
      reportedTo = at;
      matched = this.#borders[length] as number;
    }
    return matched;
  }

  #advance(matched: number, byte: number): number {
    while (matched > 0 && this.#bytes[matched] !== byte) matched = this.#borders[matched] as number;
    return this.#bytes[matched] === byte ? matched + 1 : 0;
  }
}

/** Rules most chunks out for all needles at once: one that holds a head has four bytes of it at some multiple of the stride. */
class Sieve {
  readonly #stride: number;
  readonly #pieces = new Set<number>();
  /** By a hash of each piece, which spares most lookups in the set. */
  readonly #marks = new Uint8Array(1 << 14);

  constructor(heads: Buffer[]) {
    this.#stride = Math.min(HEAD_BYTES, ...heads.map(({ length }) => length)) - 3;
    for (const head of heads) for (let at = 0; at < this.#stride; at++) this.#pieces.add(head.readInt32LE(at));
    for (const piece of this.#pieces) this.#marks[markOf(piece)] = 1;
  }

  mayHold(chunk: Buffer): boolean {
    const view = new DataView(chunk.buffer, chunk.byteOffset, chunk.length);
    for (let at = 0; at + 4 <= chunk.length; at += this.#stride) {
      const piece = view.getInt32(at, true);
      if (this.#marks[markOf(piece)] && this.#pieces.has(piece)) return true;
    }
    return false;
  }
}

const markOf = (piece: number): number => Math.imul(piece, 0x9e37_79b1) >>> 18;

/** Masks secrets, raw and encoded, in what an upstream server sends back. What comes out is as long as what went in. */
export class Scrubber {
  readonly #needles: Needle[];
  readonly #sieve: Sieve;

  constructor(secrets: string[]) {
    // A server drops the blanks round the value of a header, and so echoes it without them.
    const values = secrets.flatMap((secret) => [secret, secret.trim()]);
    const forms = [...new Set(values)]
      .filter((value) => Buffer.byteLength(value) >= MIN_SCRUBBED_BYTES)
      .flatMap(encodedForms);
    this.#needles = [...new Set(forms)].map((form) => new Needle(form));
    this.#sieve = new Sieve(this.#needles.map(({ head }) => head));
  }

  /** For a header or a status line, with one byte to a character. */
  text(text: string): string {
    if (text.length < MIN_SCRUBBED_BYTES) return text;
    const bytes = Buffer.from(text, 'latin1');
    if (!this.#sieve.mayHold(bytes)) return text;
    const { push, rest } = this.stream();
    return push(bytes).toString('latin1') + rest().toString('latin1');
  }

  /** For one body. It holds back only an end that could be the start of a secret, and never writes to a chunk. */
  stream(): { push(chunk: Buffer): Buffer; rest(): Buffer } {
    const none: Buffer = Buffer.alloc(0);
    const matched = this.#needles.map(() => 0);
    let held = none;
    return {
      push: (chunk) => {
        let out = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
        const mask = (start: number, end: number): void => {
          if (out === chunk) out = Buffer.from(chunk);
          out.fill(MASK, held.length + start, held.length + end);
        };
        let undecided = 0;
        const mayHold = this.#sieve.mayHold(chunk);
        for (const [index, needle] of this.#needles.entries()) {
          matched[index] = needle.scan(chunk, mayHold, matched[index] as number, mask);
          undecided = Math.max(undecided, matched[index]);
        }
        held = undecided > 0 ? Buffer.from(out.subarray(-undecided)) : none;
        return out.subarray(0, out.length - undecided);
      },
      rest() {
        const last = held;
        held = none;
        matched.fill(0);
        return last;
      },
    };
  }
}
