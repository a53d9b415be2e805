import { createRequire } from 'node:module';
import { MiB } from './units.ts';

const BYTES_PER_SWEEP = 8 * MiB;

// There is one heap in a process, so this is counted for the process.
let bytesSinceSweep = 0;
let collect: ((options: { type: 'minor' }) => void) | undefined;

/** V8 gives its collector only to contexts made after the flag is set. Most processes never get here. */
function exposeCollector(): NonNullable<typeof collect> {
  const load = createRequire(import.meta.url);
  load('node:v8').setFlagsFromString('--expose-gc');
  return load('node:vm').runInNewContext('gc');
}

/**
 * Buffers lie outside V8's heap, so a transfer leaves it some 100 MB of dead ones before it looks. That is more than
 * a small sandbox has. A collection of the young generation frees them, and takes well under a millisecond.
 */
export function noteBulkBytes(bytes: number): void {
  bytesSinceSweep += bytes;
  if (bytesSinceSweep < BYTES_PER_SWEEP) return;
  bytesSinceSweep = 0;
  collect ??= exposeCollector();
  collect({ type: 'minor' });
}
