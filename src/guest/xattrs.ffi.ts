import { StockadeError, tolerating } from '../core/errors.ts';
import { libcCall } from '../core/libc.ffi.ts';

const listxattr = libcCall('listxattr', 'long', 'void*, void*, size_t');
const getxattr = libcCall('getxattr', 'long', 'void*, str, void*, size_t');
const setxattr = libcCall('setxattr', 'int', 'void*, str, void*, size_t, int');
const removexattr = libcCall('removexattr', 'int', 'void*, str');

/** E2B keeps a file's metadata in extended attributes, where programs inside can read it too. */
const PREFIX = 'user.e2b.';
const UNREADABLE = ['ENOENT', 'ENOTSUP', 'EACCES', 'ELOOP', 'ENODATA', 'ERANGE', 'ENOTDIR'];

type Path = string | Buffer;
type SizedCall = (into: Buffer | null, size: number) => number;

export const cString = (path: Path): Path => (typeof path === 'string' ? path : Buffer.concat([path, Buffer.of(0)]));

/** Asks for the size, then for the bytes. */
export function sizedRead(call: SizedCall, encoding: BufferEncoding): string {
  const size = call(null, 0);
  if (size === 0) return '';
  const into = Buffer.alloc(size);
  return into.toString(encoding, 0, call(into, size));
}

const fetch = (call: SizedCall): string => tolerating(UNREADABLE, () => sizedRead(call, 'utf8')) ?? '';

function attributeNames(path: Path): string[] {
  const names = fetch((into, size) => listxattr(cString(path), into, size)).split('\0');
  return names.filter((name) => name.startsWith(PREFIX));
}

export function readMetadata(path: Path): Record<string, string> | undefined {
  const pairs = attributeNames(path).map((name) => [
    name.slice(PREFIX.length),
    fetch((into, size) => getxattr(cString(path), name, into, size)),
  ]);
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

export function replaceMetadata(path: Path, metadata: Record<string, string>): void {
  for (const name of attributeNames(path)) removexattr(cString(path), name);
  for (const [key, value] of Object.entries(metadata)) {
    const bytes = Buffer.from(value);
    if (tolerating(['ENOTSUP'], () => setxattr(cString(path), PREFIX + key, bytes, bytes.length, 0)) === undefined)
      throw new StockadeError('invalid_argument', 'Metadata needs extended attributes, which files do not have here', {
        hint: 'Upload the file without metadata. The gvisor tier has them nowhere on its disk.',
      });
  }
}
