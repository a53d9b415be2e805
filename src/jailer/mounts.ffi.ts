import { closeSync } from 'node:fs';
import { libcCall, O_CLOEXEC, offThread, syscall } from '../core/libc.ffi.ts';

export const MS = { RDONLY: 1, NOSUID: 2, NODEV: 4, REMOUNT: 32, BIND: 4096 };
export const MOUNT_ATTR = { RDONLY: 1, NOSUID: 2, NODEV: 4, IDMAP: 0x10_0000 };

const AT_FDCWD = -100;
const AT_EMPTY_PATH = 0x1000;
const MS_PRIVATE = 1n << 18n;
const MNT_DETACH = 2;
const OPEN_TREE_CLONE = 1;
const MOVE_MOUNT_F_EMPTY_PATH = 4;
const O_PATH = 0o10000000;
const RESOLVE = { NO_XDEV: 1, IN_ROOT: 0x10 };

const MOUNT_PARAMETERS = 'str, str, str, unsigned long, str';
export const mount = libcCall('mount', 'int', MOUNT_PARAMETERS);
export const mountOffThread = offThread('mount', 'int', MOUNT_PARAMETERS);
const umountOffThread = offThread('umount2', 'int', 'str, int');

/** Detaches a mount with all that is under it. Filesystems live on while a sandbox uses them. */
export async function detach(path: string): Promise<void> {
  await umountOffThread(path, MNT_DETACH);
}

/** A mount of `source`, attached nowhere yet, with its owners shifted into the namespace's range. Nothing is copied. */
export function openIdMapped(source: string, userNamespace: number, flags = 0): number {
  const tree = syscall('open_tree', AT_FDCWD, source, OPEN_TREE_CLONE | O_CLOEXEC);
  try {
    // Private, so that nothing that the host later mounts below `source` shows in it.
    const attributes = BigUint64Array.of(BigInt(MOUNT_ATTR.IDMAP | flags), 0n, MS_PRIVATE, BigInt(userNamespace));
    syscall('mount_setattr', tree, '', AT_EMPTY_PATH, attributes, attributes.byteLength);
    return tree;
  } catch (error) {
    closeSync(tree);
    throw error;
  }
}

/** Closes `tree`. */
export function attach(tree: number, target: string): void {
  try {
    syscall('move_mount', tree, '', AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH);
  } finally {
    closeSync(tree);
  }
}

/** The kernel locks this flag when the mount is handed to a less privileged namespace. */
export function makeReadOnly(path: string): void {
  const attributes = BigUint64Array.of(BigInt(MOUNT_ATTR.RDONLY), 0n, 0n, 0n);
  syscall('mount_setattr', AT_FDCWD, path, 0, attributes, attributes.byteLength);
}

/** A descriptor that only names what `path` leads to, with `root` as the root. It crosses no mount. */
export function locateInside(root: number, path: string, flags = 0): number {
  const how = BigUint64Array.of(BigInt(O_PATH | O_CLOEXEC | flags), 0n, BigInt(RESOLVE.IN_ROOT | RESOLVE.NO_XDEV));
  return syscall('openat2', root, path, how, how.byteLength);
}
