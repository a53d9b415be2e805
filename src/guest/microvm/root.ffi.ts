import { GUEST_BUNDLE } from '../../core/host-paths.ts';
import { libcCall } from '../../core/libc.ffi.ts';
import { PREPARED, type RootTerms, SHARE } from '../../core/microvm-briefing.ts';

const mount = libcCall('mount', 'int', 'str, str, str, unsigned long, str');
const chroot = libcCall('chroot', 'int', 'str');

const MS = { RDONLY: 1, NOSUID: 2, NODEV: 4, NOEXEC: 8, REMOUNT: 32, BIND: 4096, MOVE: 8192 };

/** Makes the sandbox's files the root of every thread. What the guest booted from can no longer be reached. */
export function enterRoot({ mounts, sharedMemoryBytes }: RootTerms): void {
  const { root } = PREPARED;
  for (const { path, readOnly, setuid } of mounts) {
    mount(SHARE.root + path, root + path, null, MS.BIND, null);
    const flags = MS.NODEV | (readOnly ? MS.RDONLY : 0) | (setuid ? 0 : MS.NOSUID);
    mount(null, root + path, null, MS.REMOUNT | MS.BIND | flags, null);
  }
  for (const path of ['/proc', '/sys', '/dev', GUEST_BUNDLE])
    mount(PREPARED.mounts + path, root + path, null, MS.MOVE, null);
  mount(null, `${root}/dev/shm`, null, MS.REMOUNT | MS.NOSUID | MS.NODEV | MS.NOEXEC, `size=${sharedMemoryBytes}`);
  // An initramfs cannot be pivoted away from.
  process.chdir(root);
  mount('.', '/', null, MS.MOVE, null);
  chroot('.');
  process.chdir('/');
}
