import { setTimeout as sleep } from 'node:timers/promises';

/** Waits, but no longer than until `signal`, and never keeps the process alive. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return sleep(ms, undefined, { signal, ref: false }).catch(() => {});
}
