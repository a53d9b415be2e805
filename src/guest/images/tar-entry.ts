import { StockadeError } from '../../core/errors.ts';

export const BLOCK_BYTES = 512;

/** Where each field of a header starts and ends. */
export const FIELDS = {
  path: [0, 100],
  mode: [100, 108],
  uid: [108, 116],
  gid: [116, 124],
  size: [124, 136],
  mtime: [136, 148],
  checksum: [148, 156],
  type: [156, 157],
  target: [157, 257],
  magic: [257, 265],
  major: [329, 337],
  minor: [337, 345],
  prefix: [345, 500],
} as const;

export const USTAR = 'ustar\x0000';
export const TYPE_FLAGS = { file: '0', hardlink: '1', symlink: '2', whiteout: '3', directory: '5', fifo: '6' } as const;
export const NS_PER_SECOND = 1_000_000_000n;

/** Keys of pax records. */
export const XATTR_KEY = 'SCHILY.xattr.';
export const OPAQUE_KEY = 'STOCKADE.opaque';
/** Starts a `comment` that holds the CRC-32 of the archive up to that record's own data. */
export const CRC_COMMENT = 'crc32:';

/** A run of a sparse file that is not a hole. */
export interface Extent {
  start: number;
  length: number;
}

/** Names, targets and attributes are raw bytes, held one to a character. */
export interface TarEntry {
  /** Normalised, with a slash before each name. The root's is empty. */
  path: string;
  /** A whiteout is the character device 0:0, by which an overlay marks a deletion. */
  type: keyof typeof TYPE_FLAGS | 'device';
  mode: number;
  uid: number;
  gid: number;
  mtimeNs: bigint;
  /** With its holes. */
  size: number;
  target?: string;
  xattrs: Map<string, string>;
  /** The directory hides all that lower layers have in it. */
  opaque?: boolean;
  extents?: Extent[];
}

/** `content` leaves out holes, and can be read only until the next entry is asked for. */
export interface ReadEntry extends TarEntry {
  content: AsyncIterable<Buffer> | Iterable<Buffer>;
}

export const paddingAfter = (bytes: number): number => (BLOCK_BYTES - (bytes % BLOCK_BYTES)) % BLOCK_BYTES;

export const bytesIn = (extents: Extent[]): number => extents.reduce((sum, { length }) => sum + length, 0);

/** The sum of a header's bytes, with spaces in place of the sum itself. */
export function headerChecksum(header: Buffer): number {
  const [start, end] = FIELDS.checksum;
  let sum = (end - start) * 0x20;
  for (let at = 0; at < start; at++) sum += header[at] as number;
  for (let at = end; at < BLOCK_BYTES; at++) sum += header[at] as number;
  return sum;
}

export const textOf = (raw: string): string => Buffer.from(raw, 'latin1').toString();

/** A raw name as it is shown in a message. */
export function shown(raw: string): string {
  return JSON.stringify(textOf(raw.slice(0, 300) || '/'));
}

export function refused(why: string): StockadeError {
  return new StockadeError('invalid_argument', `The archive was refused: ${why}`);
}
