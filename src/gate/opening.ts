import type { Readable } from 'node:stream';
import { KiB } from '../core/units.ts';
import { type ClientHello, parseClientHello } from './client-hello.ts';

/** What a client's first bytes show it to speak. */
export type Opening =
  | ({ kind: 'tls' } & ClientHello)
  | { kind: 'http1' | 'http2' | 'other' | 'malformed-tls' }
  /** A first line too long or too slow to wait for, which a lenient server could yet take for a request. */
  | { kind: 'long-text' }
  /** Too few bytes to tell. Those of TLS are no use to a server yet; text may be all that the client means to send. */
  | { kind: 'partial-tls' | 'partial-text' };

const MAX_LINE_BYTES = 64 * KiB;
/** A client that sends its first bytes one by one must not cost time by the square of their number. */
const MAX_PIECES = 256;

export const isHttp = ({ kind }: Opening): boolean => kind === 'http1' || kind === 'http2';

/** It takes for HTTP all that a lenient server might, so that the strict parser gets to refuse it. */
export function classify(bytes: Buffer): Opening {
  const [type = 0, major = 3, minor = 1] = bytes;
  if (type >= 0x14 && type <= 0x16 && major === 3 && minor <= 4) {
    if (bytes.length < 6) return { kind: 'partial-tls' };
    const hello = parseClientHello(bytes);
    if (hello === 'incomplete') return { kind: 'partial-tls' };
    if (hello) return { kind: 'tls', ...hello };
    // Some servers skip an alert or a change of cipher, and read the hello after it.
    if (bytes[5] === 1 || (minor > 0 && bytes.readUInt16BE(3) <= 2)) return { kind: 'malformed-tls' };
  }
  const text = bytes.toString('latin1', 0, MAX_LINE_BYTES).trimStart();
  if (!/^[\w!#$%&'*+.^`|~-]*(\s|$)/.test(text)) return { kind: 'other' };
  const end = text.indexOf('\n');
  const line = end < 0 ? text : text.slice(0, end);
  if (line.startsWith('PRI * HTTP/2')) return { kind: 'http2' };
  if (/\sHTTP\/\d/i.test(line)) return { kind: 'http1' };
  if (end >= 0) return { kind: 'other' };
  if (bytes.length < MAX_LINE_BYTES) return { kind: 'partial-text' };
  return { kind: overlong(line) };
}

/** For a first line whose end is not waited for. */
function overlong(line: string): 'http1' | 'long-text' {
  return /^$|^\S+\s+(\/|https?:|$)/i.test(line.trimStart()) ? 'http1' : 'long-text';
}

export interface Patience {
  /** How long to wait for the first bytes, and for more of a line of text. Unset is for ever. */
  silenceMs?: number;
  textMs?: number;
}

/** Reads a stream's start until it is plain what that is. Then it puts back all that has not been taken. */
export class OpeningReader {
  opening: Opening = { kind: 'partial-text' };
  /** Ends the wait in `read`. */
  interrupt = (): void => {};
  readonly #stream: Readable;
  #bytes: Buffer = Buffer.alloc(0);
  #taken = 0;
  #pieces = 0;

  constructor(stream: Readable) {
    this.#stream = stream;
  }

  get silent(): boolean {
    return this.#bytes.length === 0;
  }

  /** Whether reading on can tell no more. */
  get done(): boolean {
    return !this.opening.kind.startsWith('partial') || this.#stream.readableEnded || this.#stream.destroyed;
  }

  read({ silenceMs, textMs }: Patience): Promise<Opening> {
    const stream = this.#stream;
    return new Promise((resolve) => {
      if (this.done) return resolve(this.opening);
      let timer: NodeJS.Timeout | undefined;
      const finish = (): void => {
        clearTimeout(timer);
        this.interrupt = (): void => {};
        stream.off('data', add).off('end', finish).off('close', finish).pause();
        if (!this.opening.kind.startsWith('partial')) stream.unshift(this.take());
        resolve(this.opening);
      };
      const finishIn = (ms: number | undefined): void => {
        clearTimeout(timer);
        if (ms !== undefined) timer = setTimeout(finish, ms);
      };
      const add = (chunk: Buffer): void => {
        this.#add(chunk);
        if (this.done) finish();
        else finishIn(this.opening.kind === 'partial-text' ? textMs : undefined);
      };
      this.interrupt = finish;
      finishIn(silenceMs);
      stream.on('data', add).once('end', finish).once('close', finish).resume();
    });
  }

  /** What has been read and not yet taken. */
  take(): Buffer {
    return this.#bytes.subarray(this.#taken, (this.#taken = this.#bytes.length));
  }

  #add(chunk: Buffer): void {
    this.#bytes = this.silent ? chunk : Buffer.concat([this.#bytes, chunk]);
    this.opening = classify(this.#bytes);
    if (++this.#pieces <= MAX_PIECES) return;
    if (this.opening.kind === 'partial-tls') this.opening = { kind: 'malformed-tls' };
    else if (this.opening.kind === 'partial-text') this.opening = { kind: overlong(this.#bytes.toString('latin1')) };
  }
}
