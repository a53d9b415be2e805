import { type BytesKind, bytesFrame } from '../core/frames.ts';
import { KiB, MiB } from '../core/units.ts';

/** More than can be on its way to a server that dies, or held there unwritten. */
const IN_FLIGHT_BYTES = 2 * MiB;
const MAX_BYTES = IN_FLIGHT_BYTES + 4 * MiB;
const JOIN_BELOW_BYTES = 4 * KiB;
const PIECE_OVERHEAD_BYTES = 64;

/** The latest output of a command, for a listener that comes back and says how far it got. */
export class Backlog {
  readonly #pieces: { kind: BytesKind; bytes: Buffer }[] = [];
  /** How much output came before the first piece. */
  #start = 0;
  #bytes = 0;

  get isFull(): boolean {
    return this.#cost >= MAX_BYTES;
  }

  add(kind: BytesKind, bytes: Buffer): void {
    const last = this.#pieces.at(-1);
    if (last?.kind === kind && last.bytes.length < JOIN_BELOW_BYTES) last.bytes = Buffer.concat([last.bytes, bytes]);
    else this.#pieces.push({ kind, bytes: Buffer.from(bytes) });
    this.#bytes += bytes.length;
  }

  /** Forgets what a listener must have got, if it has `unsentBytes` still to send. */
  trim(unsentBytes: number): void {
    while (this.#cost > IN_FLIGHT_BYTES + unsentBytes) {
      const length = this.#pieces.shift()?.bytes.length ?? 0;
      this.#start += length;
      this.#bytes -= length;
    }
  }

  /** The frames from an offset on, and the offset at which they do begin. */
  since(wanted: number): { offset: number; frames: Buffer[] } {
    const offset = Math.min(Math.max(wanted, this.#start), this.#start + this.#bytes);
    let skip = offset - this.#start;
    const frames = this.#pieces.flatMap(({ kind, bytes }) => {
      const rest = bytes.subarray(Math.max(skip, 0));
      skip -= bytes.length;
      return rest.length > 0 ? bytesFrame(kind, rest) : [];
    });
    return { offset, frames };
  }

  get #cost(): number {
    return this.#bytes + this.#pieces.length * PIECE_OVERHEAD_BYTES;
  }
}
