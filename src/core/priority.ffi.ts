import { readdirSync } from 'node:fs';
import { syscall } from './libc.ffi.ts';

const SCHED_FLAG_RESET_ON_FORK = 1n;

/**
 * Puts a process ahead of the rest of its cgroup, so that it runs during a fork bomb. Its children get no such lead.
 * All its threads do, since V8's main thread spins while it waits for a helper to collect garbage.
 */
export function favour(pid: number): void {
  const attributes = Buffer.alloc(48);
  attributes.writeUInt32LE(attributes.length, 0);
  attributes.writeBigUInt64LE(SCHED_FLAG_RESET_ON_FORK, 8);
  attributes.writeInt32LE(-20, 16);
  for (const thread of readdirSync(`/proc/${pid}/task`)) syscall('sched_setattr', Number(thread), attributes);
}
