/** Masks secrets, raw and encoded, in what an upstream server sends back. What comes out is as long as what went in. */
export class Scrubber {
  // biome-ignore lint/complexity/noUselessConstructor: not built yet
  constructor(_secrets: string[]) {}

  /** For a header or a status line, with one byte to a character. */
  text(_text: string): string {
    throw new Error('not built');
  }

  /** For one body. It holds back only an end that could be the start of a secret. */
  stream(): { push(chunk: Buffer): Buffer; rest(): Buffer } {
    throw new Error('not built');
  }
}
