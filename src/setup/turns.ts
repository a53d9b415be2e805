import { closeSync } from 'node:fs';
import { lock, tryLock } from '../core/file-lock.ffi.ts';
import { say } from './progress.ts';

/** Does `work` under a host-wide lock, and says so if it has to wait. */
export async function inTurn<T>(lockPath: string, work: () => Promise<T>): Promise<T> {
  const notice = setTimeout(() => say('waiting for another set-up on this host to finish'), 3000);
  const held = await lock(lockPath).finally(() => clearTimeout(notice));
  return work().finally(() => closeSync(held));
}

/** Leaves `work` undone if the lock is taken. */
export async function ifFree(lockPath: string, work: () => Promise<void>): Promise<void> {
  const held = tryLock(lockPath);
  if (held !== undefined) await work().finally(() => closeSync(held));
}
