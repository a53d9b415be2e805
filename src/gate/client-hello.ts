import { KiB } from '../core/units.ts';

const HANDSHAKE = 22;
const CLIENT_HELLO = 1;
const EXTENSION = { serverName: 0, protocols: 16 };
const RECORD_HEADER_BYTES = 5;
/** Real ones take 2 KiB, with post-quantum keys. */
export const MAX_HELLO_BYTES = 32 * KiB;

export interface ClientHello {
  /** As sent, one byte to a character. */
  serverName: string | undefined;
  protocols: string[];
  /** Its first cipher is one of the mock ones of RFC 8701, which Chromium sends and other clients do not. */
  fromBrowser: boolean;
}

/** Reads past its end with a RangeError. */
class Cursor {
  #rest: Buffer;

  constructor(bytes: Buffer) {
    this.#rest = bytes;
  }

  get done(): boolean {
    return this.#rest.length === 0;
  }

  take(length: number): Buffer {
    if (length > this.#rest.length) throw new RangeError();
    const taken = this.#rest.subarray(0, length);
    this.#rest = this.#rest.subarray(length);
    return taken;
  }

  number(width: number): number {
    return this.take(width).readUIntBE(0, width);
  }

  /** What follows its own length, of `width` bytes. */
  vector(width: number): Buffer {
    return this.take(this.number(width));
  }
}

function readHello(body: Cursor): ClientHello | undefined {
  // The version and the random, then the session, the ciphers and the compression methods.
  body.take(34);
  const [, ciphers] = [1, 2, 1].map((width) => body.vector(width));
  const fromBrowser = /^(.a)\1$/.test(ciphers?.toString('hex', 0, 2) ?? '');
  const hello: ClientHello = { serverName: undefined, protocols: [], fromBrowser };
  const seen = new Set<number>();
  for (const extensions = new Cursor(body.done ? Buffer.alloc(0) : body.vector(2)); !extensions.done; ) {
    const type = extensions.number(2);
    const content = new Cursor(extensions.vector(2));
    // With two names, the server might read the other.
    if (seen.has(type)) return undefined;
    seen.add(type);
    if (type === EXTENSION.serverName) {
      const names = new Cursor(content.vector(2));
      if (names.number(1) !== 0) return undefined;
      hello.serverName = names.vector(2).toString('latin1');
      if (!names.done || !content.done) return undefined;
    } else if (type === EXTENSION.protocols) {
      for (const list = new Cursor(content.vector(2)); !list.done; )
        hello.protocols.push(list.vector(1).toString('latin1'));
    }
  }
  return body.done ? hello : undefined;
}

/** The first message of TLS (RFC 8446, 4.1.2), which may span records. Undefined if it is malformed. */
export function parseClientHello(bytes: Buffer): ClientHello | 'incomplete' | undefined {
  const fragments: Buffer[] = [];
  for (let at = 0; at + RECORD_HEADER_BYTES <= bytes.length && bytes[at] === HANDSHAKE; ) {
    const start = at + RECORD_HEADER_BYTES;
    at = start + bytes.readUInt16BE(at + 3);
    fragments.push(bytes.subarray(start, at));
  }
  const message = Buffer.concat(fragments);
  if (message.length > 0 && message[0] !== CLIENT_HELLO) return undefined;
  if (message.length < 4 || message.length < 4 + message.readUIntBE(1, 3)) {
    const unread = bytes.length - message.length - fragments.length * RECORD_HEADER_BYTES;
    return bytes.length < MAX_HELLO_BYTES && unread < RECORD_HEADER_BYTES ? 'incomplete' : undefined;
  }
  try {
    return readHello(new Cursor(new Cursor(message.subarray(1)).vector(3)));
  } catch {
    return undefined;
  }
}
