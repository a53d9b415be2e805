import { tolerating } from '../core/errors.ts';
import { libcCall } from '../core/libc.ffi.ts';

const listxattr = libcCall('listxattr', 'long', 'str, void*, size_t');
const getxattr = libcCall('getxattr', 'long', 'str, str, void*, size_t');
const setxattr = libcCall('setxattr', 'int', 'str, str, void*, size_t, int');
const removexattr = libcCall('removexattr', 'int', 'str, str');

/** E2B keeps a file's metadata in extended attributes, where programs inside can read it too. */
const PREFIX = 'user.e2b.';
const UNREADABLE = ['ENOENT', 'ENOTSUP', 'EACCES', 'ELOOP', 'ENODATA', 'ERANGE', 'ENOTDIR'];

/** Asks for the size, then for the bytes. */
function fetch(call: (into: Buffer | null, size: number) => number): string {
  const text = tolerating(UNREADABLE, () => {
    const size = call(null, 0);
    if (size === 0) return '';
    const into = Buffer.alloc(size);
    return into.toString('utf8', 0, call(into, size));
  });
  return text ?? '';
}

function attributeNames(path: string): string[] {
  const names = fetch((into, size) => listxattr(path, into, size)).split('\0');
  return names.filter((name) => name.startsWith(PREFIX));
}

export function readMetadata(path: string): Record<string, string> | undefined {
  const pairs = attributeNames(path).map((name) => [
    name.slice(PREFIX.length),
    fetch((into, size) => getxattr(path, name, into, size)),
  ]);
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

export function replaceMetadata(path: string, metadata: Record<string, string>): void {
  for (const name of attributeNames(path)) removexattr(path, name);
  for (const [key, value] of Object.entries(metadata)) {
    const bytes = Buffer.from(value);
    setxattr(path, PREFIX + key, bytes, bytes.length, 0);
  }
}
