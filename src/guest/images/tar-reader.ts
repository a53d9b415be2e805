import { MiB } from '../../core/units.ts';
import type { Allowance } from './allowance.ts';
import { ByteReader } from './byte-reader.ts';
import {
  BLOCK_BYTES,
  CRC_COMMENT,
  FIELDS,
  NS_PER_SECOND,
  OPAQUE_KEY,
  paddingAfter,
  type ReadEntry,
  refused,
  shown,
  type TarEntry,
  TYPE_FLAGS,
  USTAR,
  XATTR_KEY,
} from './tar-entry.ts';
import {
  addPaxRecords,
  count,
  entryPath,
  isHeader,
  nanoseconds,
  numberAt,
  type PaxRecords,
  requireName,
  textAt,
} from './tar-fields.ts';
import { extentsOf, readGnuMap, readPaxMap } from './tar-sparse.ts';

const MAX_EXTENSION_BYTES = MiB;
const MAX_EXTENSIONS_PER_ENTRY = 8;
/** Writers pad to a whole record, which is 10 KiB unless they are told otherwise. */
const MAX_PADDING_BYTES = 16 * MiB;

/** Headers that describe the next one: pax records for it or for all, GNU's long name and long target, and a label. */
const EXTENSIONS = new Set('xgLKV');

const TYPES = new Map<string, TarEntry['type']>([
  ...Object.entries(TYPE_FLAGS).map(([type, flag]) => [flag, type] as [string, TarEntry['type']]),
  ...['', '7', 'S'].map((flag) => [flag, 'file'] as const),
  ['4', 'device'],
]);

const isZeros = (bytes: Buffer): boolean => bytes[0] === 0 && bytes.subarray(1).equals(bytes.subarray(0, -1));

/**
 * Reads ustar, pax and GNU archives. It ends only after the archive's end mark and the end of `source`, so a
 * checksum that comes last has been checked by then. npm's readers lose bytes that are not UTF-8, and sparse files.
 */
export async function* readTar(
  source: AsyncIterable<Buffer>,
  allowance: Allowance,
  { needsEndMark = true } = {},
): AsyncGenerator<ReadEntry> {
  const input = new ByteReader(source);
  const stopsHere = async (): Promise<boolean> => !needsEndMark && (await input.isAtEnd());
  try {
    while (!(await stopsHere())) {
      const next = await readHeaders(input, allowance);
      if (!next) return (await stopsHere()) ? undefined : await readPadding(input);
      const { header, records } = next;
      const entry = describe(header, records);
      const storedBytes = entry.size;
      allowance.spendEntry();
      allowance.spend(storedBytes);
      const gnuMap = textAt(header, FIELDS.type) === 'S' ? await readGnuMap(header, input, allowance) : undefined;
      const end = input.position + storedBytes;
      const map = gnuMap ?? (records.size > 0 ? await readPaxMap(records, input) : undefined);
      if (map) Object.assign(entry, { size: map.size, extents: extentsOf(map, end - input.position) });
      yield Object.assign(entry, { content: input.until(end) });
      await input.skipTo(end);
      if (!(await stopsHere())) await input.skipTo(end + paddingAfter(storedBytes));
    }
  } finally {
    await input.close();
  }
}

async function readHeaders(
  input: ByteReader,
  allowance: Allowance,
): Promise<{ header: Buffer; records: PaxRecords } | undefined> {
  const records: PaxRecords = new Map();
  for (let extensions = 0; extensions <= MAX_EXTENSIONS_PER_ENTRY; extensions++) {
    const header = await input.exactly(BLOCK_BYTES);
    if (!isHeader(header)) {
      if (isZeros(header) && records.size === 0) return undefined;
      const at = input.position - BLOCK_BYTES;
      throw refused(at === 0 ? 'it is not a tar archive' : `the header at byte ${at} is corrupt`);
    }
    const flag = textAt(header, FIELDS.type);
    if (!EXTENSIONS.has(flag)) return { header, records };
    const size = numberAt(header, FIELDS.size);
    if (size < 0 || size > MAX_EXTENSION_BYTES) throw refused('an extended header is larger than 1MiB');
    allowance.spend(size);
    const crc = flag === 'x' ? input.crc() : undefined;
    const data = await input.exactly(size + paddingAfter(size));
    if (flag === 'L' || flag === 'K') records.set(flag === 'L' ? 'path' : 'linkpath', textAt(data, [0, size]));
    if (flag !== 'x') continue;
    addPaxRecords(records, data.toString('latin1', 0, size));
    const comment = records.get('comment');
    if (comment?.startsWith(CRC_COMMENT) && Number.parseInt(comment.slice(CRC_COMMENT.length), 16) !== crc) {
      throw refused('it is corrupt, and does not match its checksum');
    }
  }
  throw refused('an entry has too many extended headers');
}

function describe(header: Buffer, records: PaxRecords): TarEntry {
  const number = (key: 'size' | 'uid' | 'gid'): number => count(records.get(key) || `${numberAt(header, FIELDS[key])}`);
  const prefix = header.toString('latin1', ...FIELDS.magic) === USTAR ? textAt(header, FIELDS.prefix) : '';
  const name = records.get('GNU.sparse.name') || records.get('path') || `${prefix}/${textAt(header, FIELDS.path)}`;
  const flag = textAt(header, FIELDS.type);
  let type = flag === '' && name.endsWith('/') ? 'directory' : TYPES.get(flag);
  if (!type) throw refused(`${shown(name)} is of the unknown type ${shown(flag)}`);
  if (type === 'whiteout' && (numberAt(header, FIELDS.major) || numberAt(header, FIELDS.minor))) type = 'device';
  const target = records.get('linkpath') || textAt(header, FIELDS.target);
  if (type === 'symlink' && target === '') throw refused(`the link ${shown(name)} has no target`);
  const mtime = records.get('mtime');
  const xattrs = new Map<string, string>();
  for (const [key, value] of records) {
    if (key.startsWith(XATTR_KEY))
      xattrs.set(key.slice(XATTR_KEY.length).replace(/%3D|%25/g, decodeURIComponent), value);
  }
  return {
    path: entryPath(name),
    type,
    mode: numberAt(header, FIELDS.mode) & 0o7777,
    uid: number('uid'),
    gid: number('gid'),
    mtimeNs: mtime ? nanoseconds(mtime) : BigInt(numberAt(header, FIELDS.mtime)) * NS_PER_SECOND,
    size: type === 'file' ? number('size') : 0,
    target: type === 'hardlink' ? entryPath(target) : type === 'symlink' ? requireName(target) : undefined,
    xattrs,
    opaque: records.has(OPAQUE_KEY),
  };
}

/** A block that was wiped looks like the end, so nothing but zeros may follow that. */
async function readPadding(input: ByteReader): Promise<void> {
  const limit = input.position + MAX_PADDING_BYTES;
  for (let piece: Buffer | undefined = await input.exactly(BLOCK_BYTES); piece; piece = await input.some(MiB)) {
    if (!isZeros(piece) || input.position > limit) throw refused('data follows its end');
  }
}
