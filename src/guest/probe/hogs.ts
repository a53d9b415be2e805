import { closeSync, openSync, rmSync, writeSync } from 'node:fs';
import { MiB } from '../../core/units.ts';
import { outcomeOf, startThreads } from './kernel.ffi.ts';
import type { Hog } from './tasks.ts';

const CHUNK_BYTES = MiB;

/** Each gives how much it got. None goes on past `most`, so a limit that fails costs the host little. */
export const HOGS: Record<Hog['task'], (most: number) => number> = {
  processes: startThreads,
  memory(most) {
    const held: Buffer[] = [];
    while (held.length * CHUNK_BYTES < most) held.push(Buffer.alloc(CHUNK_BYTES, 1));
    return held.length * CHUNK_BYTES;
  },
  disk(most) {
    const path = `stockade-probe-${process.pid}`;
    const fd = openSync(path, 'wx');
    const chunk = Buffer.alloc(CHUNK_BYTES, 1);
    let written = 0;
    const outcome = outcomeOf(() => {
      while (written < most) written += writeSync(fd, chunk);
    });
    closeSync(fd);
    rmSync(path);
    if (outcome !== 'done' && outcome !== 'ENOSPC') throw new Error(`a write failed with ${outcome}`);
    return written;
  },
  cpu(most) {
    for (const until = performance.now() + most; performance.now() < until; );
    return most;
  },
};
