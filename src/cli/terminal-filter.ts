const ESC = 0x1b;
/** A terminal replies to it with plain text, which nothing could tell from typing. */
const ENQ = 0x05;
const BEL = 0x07;
const NEWLINE = 0x0a;
const BACKSLASH = 0x5c;
/** After ESC, it takes a terminal out of UTF-8. Bytes of ordinary characters would then open control strings. */
const PERCENT = 0x25;
/** In UTF-8 the controls U+0080 to U+009F are this byte and then their own number. */
const C1_LEAD = 0xc2;
/** What follows ESC to open a control string: DCS, SOS, OSC, PM, APC and screen's title. */
const STRING_OPENERS = Buffer.from('PX]^_k');

/**
 * Guest output on its way to a terminal. Colours and cursor movement pass. Control strings do not: with those a
 * program can write to the clipboard, set the title, or speak to the terminal's multiplexer.
 */
export class TerminalFilter {
  #state: 'text' | 'escape' | 'encoding' | 'lead' | 'string' | 'string-escape' = 'text';

  push(bytes: Buffer): Buffer {
    if (this.#state === 'text' && ![ESC, C1_LEAD, ENQ].some((byte) => bytes.includes(byte))) return bytes;
    const kept: number[] = [];
    for (const byte of bytes) this.#step(byte, kept);
    return Buffer.from(kept);
  }

  #step(byte: number, kept: number[]): void {
    const state = this.#state;
    this.#state = 'text';
    if (state === 'string' && byte !== NEWLINE) {
      if (byte !== BEL) this.#state = byte === ESC ? 'string-escape' : 'string';
    } else if (state === 'escape' || state === 'string-escape') {
      if (STRING_OPENERS.includes(byte)) this.#state = 'string';
      else if (byte === PERCENT) this.#state = 'encoding';
      // A terminal acts on a control inside a sequence and then goes on with it, so such a sequence is dropped.
      else if (byte < 0x20 || byte > 0x7e) this.#step(byte, kept);
      else if (byte !== BACKSLASH) kept.push(ESC, byte);
    } else if (state === 'encoding') {
      if (byte < 0x20 || byte > 0x7e) this.#step(byte, kept);
    } else if (state === 'lead') {
      if (byte >= 0xa0 && byte <= 0xbf) kept.push(C1_LEAD, byte);
      else if (byte < 0x80 || byte > 0x9f) this.#step(byte, kept);
    } else if (byte === ESC) this.#state = 'escape';
    else if (byte === C1_LEAD) this.#state = 'lead';
    else if (byte !== ENQ) kept.push(byte);
  }
}
