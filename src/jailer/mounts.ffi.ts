import { closeSync, openSync } from 'node:fs';
import koffi from 'koffi';
import { errnoOf } from '../core/errors.ts';
import { ioctl, libc, libcCall, O_CLOEXEC, syscall, systemError, type Word } from '../core/libc.ffi.ts';

export const MS = { NOSUID: 2, NODEV: 4, REMOUNT: 32, BIND: 4096 };

const AT_FDCWD = -100;
const AT_EMPTY_PATH = 0x1000;
const MNT_DETACH = 2;
const OPEN_TREE_CLONE = 1;
const MOVE_MOUNT_F_EMPTY_PATH = 4;
const MOUNT_ATTR = { RDONLY: 1n, IDMAP: 0x10_0000n };
const LOOP_CTL_GET_FREE = 0x4c82;
const LOOP_CONFIGURE = 0x4c0a;
const LO_FLAGS = { AUTOCLEAR: 4, DIRECT_IO: 16 };
const EXT4_IOC_SHUTDOWN = 0x8004_587d;
const EXT4_GOING_FLAGS_NOLOGFLUSH = 2;

/** For calls that wait on a disk: they run on the thread pool, and the jailer goes on answering. */
function offThread(name: string, parameters: string): (...args: Word[]) => Promise<void> {
  const call = libc.func(`int ${name}(${parameters})`);
  return (...args) =>
    new Promise((resolve, reject) => {
      call.async(...args, (error: Error | null, result: number) => {
        if (error || result < 0) reject(error ?? systemError(name, koffi.errno()));
        else resolve();
      });
    });
}

const MOUNT_PARAMETERS = 'str, str, str, unsigned long, str';
export const mount = libcCall('mount', 'int', MOUNT_PARAMETERS);
export const mountOffThread = offThread('mount', MOUNT_PARAMETERS);
const umountOffThread = offThread('umount2', 'str, int');
const ioctlOffThread = offThread('ioctl', 'int, unsigned long, void*');

/** Detaches a mount with all that is under it. Filesystems live on while a sandbox uses them. */
export function detach(path: string): Promise<void> {
  return umountOffThread(path, MNT_DETACH);
}

/** Shows `source` at `target` with its owners shifted into the namespace's range. Nothing is copied. */
export function bindIdMapped(source: string, target: string, userNamespace: number): void {
  const tree = syscall('open_tree', AT_FDCWD, source, OPEN_TREE_CLONE | O_CLOEXEC);
  try {
    const attributes = BigUint64Array.of(MOUNT_ATTR.IDMAP, 0n, 0n, BigInt(userNamespace));
    syscall('mount_setattr', tree, '', AT_EMPTY_PATH, attributes, attributes.byteLength);
    syscall('move_mount', tree, '', AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH);
  } finally {
    closeSync(tree);
  }
}

/** The kernel locks this flag when the mount is handed to a less privileged namespace. */
export function makeReadOnly(path: string): void {
  const attributes = BigUint64Array.of(MOUNT_ATTR.RDONLY, 0n, 0n, 0n);
  syscall('mount_setattr', AT_FDCWD, path, 0, attributes, attributes.byteLength);
}

/** Puts a file behind a free loop device, which frees itself once it is both closed and unmounted. */
export async function attachLoop(file: number): Promise<{ device: string; fd: number }> {
  const config = Buffer.alloc(304);
  config.writeUInt32LE(file, 0);
  // Direct I/O keeps the host from caching each block a second time.
  config.writeUInt32LE(LO_FLAGS.AUTOCLEAR | LO_FLAGS.DIRECT_IO, 60);
  const control = openSync('/dev/loop-control', 'r+');
  try {
    for (let attempt = 1; ; attempt++) {
      const device = `/dev/loop${ioctl(control, LOOP_CTL_GET_FREE, null)}`;
      let fd: number | undefined;
      try {
        fd = openSync(device, 'r+');
        await ioctlOffThread(fd, LOOP_CONFIGURE, config);
        return { device, fd };
      } catch (error) {
        if (fd !== undefined) closeSync(fd);
        // Another process took the device first, or its last user is still letting go.
        if (attempt === 1000 || !['EBUSY', 'ENXIO'].includes(errnoOf(error) ?? '')) throw error;
      }
    }
  } finally {
    closeSync(control);
  }
}

/** Tells ext4 to drop what it has not yet written, so that a disk that is about to be deleted is not flushed first. */
export function abandonFilesystem(fd: number): Promise<void> {
  return ioctlOffThread(fd, EXT4_IOC_SHUTDOWN, Uint32Array.of(EXT4_GOING_FLAGS_NOLOGFLUSH));
}
