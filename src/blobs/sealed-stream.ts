import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { deflateRaw, inflateRaw } from 'node:zlib';
import { noteBulkBytes } from '../core/bulk-garbage.ts';
import { StockadeError } from '../core/errors.ts';
import { KiB, MiB } from '../core/units.ts';
import { ByteReader, type Bytes, piecesOf } from './byte-reader.ts';

/**
 * A stored format: a version byte and a salt, then chunks. A chunk is a byte of flags, a 3-byte length, and that much
 * AES-256-GCM with its tag. Its number is its nonce and its first four bytes are associated data, so none can be moved,
 * left out or passed off as the last. The key is derived from the salt and a context, so no stream opens as another.
 */
const VERSION = 1;
const SALT_BYTES = 32;
const HEADER_BYTES = 4;
const TAG_BYTES = 16;
const Flag = { last: 1, deflated: 2 } as const;
export const CHUNK_BYTES = MiB;

/** Chunks are compressed on so many threads at once. */
const AHEAD = 4;
const SAMPLE_BYTES = 8 * KiB;
const ZLIB = { level: 1, chunkSize: CHUNK_BYTES + KiB };

export interface Seal {
  /** In hex. */
  key: string;
  context: string;
}

export function damaged(what: string, how: string): StockadeError {
  return new StockadeError('invalid_argument', `${what} is damaged: ${how}`);
}

function streamKey({ key, context }: Seal, salt: Buffer): Buffer {
  return Buffer.from(hkdfSync('sha256', Buffer.from(key, 'hex'), salt, `stockade-stream-${VERSION} ${context}`, 32));
}

function nonceOf(index: number): Buffer {
  const nonce = Buffer.alloc(12);
  nonce.writeUIntBE(index, 6, 6);
  return nonce;
}

/** Undefined if that gains nothing. Deflate is slowest on what is already compressed, which samples show cheaply. */
async function deflated(plain: Buffer): Promise<Buffer | undefined> {
  const starts = [0, 1, 2, 3].map((quarter) => (plain.length >> 2) * quarter);
  const samples = Buffer.concat(starts.map((start) => plain.subarray(start, start + SAMPLE_BYTES)));
  if ((await promisify(deflateRaw)(samples, { level: 1 })).length >= samples.length) return undefined;
  const packed = await promisify(deflateRaw)(plain, ZLIB);
  return packed.length < plain.length ? packed : undefined;
}

async function sealChunk(key: Buffer, index: number, plain: Buffer, isLast: boolean): Promise<Buffer> {
  noteBulkBytes(plain.length);
  const packed = await deflated(plain);
  const body = packed ?? plain;
  const header = Buffer.alloc(HEADER_BYTES);
  header.writeUInt32BE(body.length);
  header[0] = (isLast ? Flag.last : 0) | (packed ? Flag.deflated : 0);
  const cipher = createCipheriv('aes-256-gcm', key, nonceOf(index)).setAAD(header);
  return Buffer.concat([header, cipher.update(body), cipher.final(), cipher.getAuthTag()]);
}

/** Compresses and encrypts. If `plain` throws, what has been given so far does not open. */
export async function* sealStream(seal: Seal, plain: Bytes): AsyncGenerator<Buffer> {
  const salt = randomBytes(SALT_BYTES);
  const key = streamKey(seal, salt);
  yield Buffer.concat([Buffer.of(VERSION), salt]);
  const pending: Promise<Buffer>[] = [];
  for await (const { bytes, index, isLast } of piecesOf(plain, () => CHUNK_BYTES)) {
    const chunk = sealChunk(key, index, bytes, isLast);
    chunk.catch(() => {});
    if (pending.push(chunk) === AHEAD) yield await (pending.shift() as Promise<Buffer>);
  }
  yield* pending;
}

function openChunk(key: Buffer, index: number, header: Buffer, sealed: Buffer): Buffer | undefined {
  const decipher = createDecipheriv('aes-256-gcm', key, nonceOf(index), { authTagLength: TAG_BYTES });
  const body = decipher.setAAD(header).setAuthTag(sealed.subarray(-TAG_BYTES)).update(sealed.subarray(0, -TAG_BYTES));
  try {
    decipher.final();
    return body;
  } catch {
    return undefined;
  }
}

/** Gives only bytes that are genuine, and the last of them only if all is. `what` names the stream in errors. */
export async function* openStream(seal: Seal, sealed: Bytes, what: string): AsyncGenerator<Buffer> {
  const reader = new ByteReader(sealed);
  const take = async (length: number): Promise<Buffer> => {
    const bytes = await reader.read(length);
    if (bytes.length < length) throw damaged(what, 'it is cut short');
    return bytes;
  };
  try {
    const start = await take(1 + SALT_BYTES);
    if (start[0] !== VERSION) throw damaged(what, 'it is in no format that this Stockade reads');
    const key = streamKey(seal, start.subarray(1));
    for (let index = 0, isLast = false; !isLast; index++) {
      const header = await take(HEADER_BYTES);
      const [flags, length] = [header.readUInt8(), header.readUIntBE(1, 3)];
      const body = length <= CHUNK_BYTES && openChunk(key, index, header, await take(length + TAG_BYTES));
      if (!body) throw damaged(what, `its part ${index + 1} has been changed, or belongs elsewhere`);
      isLast = (flags & Flag.last) !== 0;
      if (isLast && !(await reader.isAtEnd())) throw damaged(what, 'something follows its end');
      noteBulkBytes(CHUNK_BYTES);
      yield flags & Flag.deflated ? await promisify(inflateRaw)(body, { ...ZLIB, maxOutputLength: CHUNK_BYTES }) : body;
    }
  } finally {
    await reader.close();
  }
}
