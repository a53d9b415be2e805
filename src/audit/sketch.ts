import { asStored, type Selection } from './query.ts';

const BITS = 17;
const RUN = 4;
const FIELDS = ['text', 'type', 'project', 'actor'] as const;

/** All that a stretch of the log has in each field, joined. Null: too much to read. */
export type Stretch = Record<(typeof FIELDS)[number], string | null> & { fromMs: number; untilMs: number };

/** Each run of four characters is one bit. Setting 0x20 makes the two cases of a letter alike. */
function eachBit(text: string, field: number, visit: (bit: number) => void): void {
  for (let at = 0, run = 0; at < text.length; at++) {
    run = (run << 8) | ((text.charCodeAt(at) & 0xff) | 0x20);
    if (at >= RUN - 1) visit(Math.imul(run + field * 0x3c6ef372, 0x9e3779b1) >>> (32 - BITS));
  }
}

/** A Bloom filter of a stretch of the log. It may hold a false hope, and never misses a match. */
export class Sketch {
  readonly #bits = new Uint8Array(2 ** BITS / 8);
  readonly #fromMs: number;
  readonly #untilMs: number;

  constructor(stretch: Stretch) {
    this.#fromMs = stretch.fromMs;
    this.#untilMs = stretch.untilMs;
    const bits = this.#bits;
    for (const [field, name] of FIELDS.entries()) {
      const text = stretch[name];
      if (text === null) bits.fill(0xff);
      else eachBit(text, field, (bit) => (bits[bit >>> 3] = (bits[bit >>> 3] as number) | (1 << (bit & 7))));
    }
  }

  /** Gives the test of whether a sketch's stretch may have anything that is selected. */
  static testFor(selection: Selection): (sketch: Sketch) => boolean {
    const { fromMs = -Infinity, untilMs = Infinity } = selection;
    const wanted = { ...selection, text: asStored(selection.text ?? '') };
    const needed: number[] = [];
    for (const [field, name] of FIELDS.entries()) eachBit(wanted[name] ?? '', field, (bit) => needed.push(bit));
    return (sketch) =>
      sketch.#untilMs >= fromMs &&
      sketch.#fromMs <= untilMs &&
      needed.every((bit) => (sketch.#bits[bit >>> 3] as number) & (1 << (bit & 7)));
  }
}
