import { readSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { StockadeError } from '../../core/errors.ts';
import { KiB } from '../../core/units.ts';
import {
  BLOCK_BYTES,
  bytesIn,
  CRC_COMMENT,
  type Extent,
  FIELDS,
  headerChecksum,
  NS_PER_SECOND,
  OPAQUE_KEY,
  paddingAfter,
  shown,
  type TarEntry,
  TYPE_FLAGS,
  USTAR,
  XATTR_KEY,
} from './tar-entry.ts';

const BATCH_BYTES = 256 * KiB;
const MAX_OCTAL = 8 ** 11 - 1;
const MAX_NAME_BYTES = 100;
const ZEROS = Buffer.alloc(2 * BLOCK_BYTES);

export interface WrittenEntry extends TarEntry {
  type: keyof typeof TYPE_FLAGS;
}

type Fields = Partial<Record<keyof typeof FIELDS, string | number>>;

function header(fields: Fields): Buffer {
  const block = Buffer.allocUnsafe(BLOCK_BYTES).fill(0);
  const set = (name: keyof Fields, value: string | number): void => {
    const [start, end] = FIELDS[name];
    const text = typeof value === 'string' ? value : value.toString(8).padStart(end - start - 1, '0');
    block.write(text, start, end - start, 'latin1');
  };
  for (const [name, value] of Object.entries(fields)) set(name as keyof Fields, value);
  set('magic', USTAR);
  set('checksum', headerChecksum(block));
  return block;
}

function paxRecord(key: string, value: string | number): string {
  const rest = ` ${key}=${value}\n`;
  // The length counts its own digits.
  return `${rest.length + String(rest.length + String(rest.length).length).length}${rest}`;
}

function paxTime(ns: bigint): string {
  const size = ns < 0n ? -ns : ns;
  return `${ns < 0n ? '-' : ''}${size / NS_PER_SECOND}.${String(size % NS_PER_SECOND).padStart(9, '0')}`;
}

const padded = (text: string): Buffer => Buffer.from(text + '\0'.repeat(paddingAfter(text.length)), 'latin1');

const crcRecord = (crc: number): string => paxRecord('comment', CRC_COMMENT + crc.toString(16).padStart(8, '0'));

/** The last extent of a map, which may be empty, tells GNU tar the file's size. */
function sparseMap(extents: Extent[], size: number): Buffer {
  return padded(
    `${extents.length + 1}\n${extents.map(({ start, length }) => `${start}\n${length}\n`).join('')}${size}\n0\n`,
  );
}

/** Writes a pax archive in batches. Each is valid only until the next is asked for. */
export class TarWriter {
  readonly #batch = Buffer.allocUnsafeSlow(BATCH_BYTES);
  #used = 0;
  #crc = 0;

  /** A file's content is read from `fd`. */
  *add(entry: WrittenEntry, fd?: number): Generator<Buffer> {
    const extents = entry.extents ?? [{ start: 0, length: entry.size }];
    const map = entry.extents && sparseMap(entry.extents, entry.size);
    const storedBytes = (map?.length ?? 0) + bytesIn(extents);
    yield* this.#headers(entry, storedBytes, false);
    if (map) yield* this.#append(map);
    for (const extent of extents) yield* this.#read(fd as number, extent, entry.path);
    yield* this.#append(ZEROS.subarray(0, paddingAfter(storedBytes)));
  }

  /** The root's own entry comes last, and carries the checksum. */
  *finish(root: WrittenEntry): Generator<Buffer> {
    yield* this.#headers(root, 0, true);
    yield* this.#append(ZEROS);
    if (this.#used > 0) yield this.#flush();
  }

  *#headers(entry: WrittenEntry, storedBytes: number, withCrc: boolean): Generator<Buffer> {
    const { type, mode, uid, gid, mtimeNs } = entry;
    const path = `.${entry.path}${type === 'directory' ? '/' : ''}`;
    const target = type === 'hardlink' ? `.${entry.target}` : (entry.target ?? '');
    const seconds = Math.min(Math.max(Number(mtimeNs / NS_PER_SECOND), 0), MAX_OCTAL);
    let pax = '';
    if (entry.extents) {
      const sparse = { major: 1, minor: 0, name: path, realsize: entry.size };
      for (const [key, value] of Object.entries(sparse)) pax += paxRecord(`GNU.sparse.${key}`, value);
    } else if (path.length > MAX_NAME_BYTES) pax += paxRecord('path', path);
    if (target.length > MAX_NAME_BYTES) pax += paxRecord('linkpath', target);
    if (storedBytes > MAX_OCTAL) pax += paxRecord('size', storedBytes);
    if (BigInt(seconds) * NS_PER_SECOND !== mtimeNs) pax += paxRecord('mtime', paxTime(mtimeNs));
    if (entry.opaque) pax += paxRecord(OPAQUE_KEY, 'y');
    for (const [name, value] of entry.xattrs)
      pax += paxRecord(XATTR_KEY + name.replace(/[%=]/g, encodeURIComponent), value);
    if (pax || withCrc) {
      yield* this.#append(header({ path: 'pax', type: 'x', size: pax.length + (withCrc ? crcRecord(0).length : 0) }));
      if (withCrc) pax += crcRecord(crc32(this.#batch.subarray(0, this.#used), this.#crc));
      yield* this.#append(padded(pax));
    }
    const size = storedBytes > MAX_OCTAL ? 0 : storedBytes;
    yield* this.#append(header({ path, type: TYPE_FLAGS[type], mode, uid, gid, size, mtime: seconds, target }));
  }

  *#append(bytes: Buffer): Generator<Buffer> {
    for (let at = 0; at < bytes.length; ) {
      if (this.#used === BATCH_BYTES) yield this.#flush();
      const copied = bytes.copy(this.#batch, this.#used, at);
      this.#used += copied;
      at += copied;
    }
  }

  *#read(fd: number, { start, length }: Extent, path: string): Generator<Buffer> {
    for (let done = 0; done < length; ) {
      if (this.#used === BATCH_BYTES) yield this.#flush();
      const read = readSync(
        fd,
        this.#batch,
        this.#used,
        Math.min(BATCH_BYTES - this.#used, length - done),
        start + done,
      );
      if (read === 0) throw new StockadeError('invalid_argument', `${shown(path)} shrank while it was being read`);
      this.#used += read;
      done += read;
    }
  }

  #flush(): Buffer {
    const batch = this.#batch.subarray(0, this.#used);
    this.#crc = crc32(batch, this.#crc);
    this.#used = 0;
    return batch;
  }
}
