import { constants } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { libcCall, O_CLOEXEC, syscall } from '../core/libc.ffi.ts';

const linkat = libcCall('linkat', 'int', 'int, str, int, str, int');
const syncfs = libcCall('syncfs', 'int', 'int');

export const O_PATH = 0o1000_0000;
export const O_TMPFILE = 0o2000_0000 | constants.O_DIRECTORY;
const RESOLVE = { NO_MAGICLINKS: 2n, IN_ROOT: 0x10n };
const AT_SYMLINK_FOLLOW = 0x400;
const MAX_ATTEMPTS = 1000;

/** A path that leads to what the descriptor has open, whatever has become of its name. */
export const pathOf = (fd: number): string => `/proc/self/fd/${fd}`;

/** The kernel resolves `path` as if `root` were "/", so neither ".." nor any link leads out of it. */
export function openInRoot(root: number, path: string, flags: number): number {
  const how = BigUint64Array.of(BigInt(flags | O_CLOEXEC), 0n, RESOLVE.IN_ROOT | RESOLVE.NO_MAGICLINKS);
  // It gives up on ".." if anything on the machine was renamed or mounted meanwhile.
  for (let attempt = 1; ; attempt++) {
    const again = attempt < MAX_ATTEMPTS ? ['EAGAIN'] : [];
    const fd = tolerating(again, () => syscall('openat2', root, path, how, how.byteLength));
    if (fd !== undefined) return fd;
  }
}

/** Names a file that was opened with O_TMPFILE. It fails if the name is taken. */
export function giveName(file: number, directory: number, name: string): void {
  linkat(directory, pathOf(file), directory, name, AT_SYMLINK_FOLLOW);
}

export function syncFilesystem(fd: number): void {
  syncfs(fd);
}
