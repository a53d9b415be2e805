import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { tolerating } from './errors.ts';
import { libcCall } from './libc.ffi.ts';

const flock = libcCall('flock', 'int', 'int, int');
const LOCK_EX_NB = 2 | 4;

export function tryLockOpen(fd: number): boolean {
  return tolerating(['EAGAIN'], () => flock(fd, LOCK_EX_NB)) === 0;
}

/** The descriptor that now holds the lock, or undefined if it is taken. The kernel frees it when its holder dies. */
export function tryLock(path: string): number | undefined {
  const fd = openSync(path, 'a', 0o600);
  if (tryLockOpen(fd)) return fd;
  closeSync(fd);
  return undefined;
}

export async function lock(path: string): Promise<number> {
  for (; ; await sleep(20)) {
    const fd = tryLock(path);
    if (fd !== undefined) return fd;
  }
}
