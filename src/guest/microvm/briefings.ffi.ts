import { readSync, writeSync } from 'node:fs';
import { tolerating } from '../../core/errors.ts';
import { libcCall } from '../../core/libc.ffi.ts';
import type { Briefing } from '../../core/microvm-briefing.ts';
import { KiB } from '../../core/units.ts';
import { Inlet } from '../ports.ffi.ts';

const poll = libcCall('poll', 'int', 'void*, long, int');

const MONITOR_FD = 0;
const POLLIN = 1;
const CHUNK_BYTES = 4 * KiB;

export const say = (word: string): void => void writeSync(MONITOR_FD, `${word}\n`);

function waitForChunk(): Buffer {
  const buffer = Buffer.alloc(CHUNK_BYTES);
  const length = tolerating(['EINTR', 'EAGAIN'], () => {
    poll(Int32Array.of(MONITOR_FD, POLLIN), 1, -1);
    return readSync(MONITOR_FD, buffer);
  });
  return buffer.subarray(0, length ?? 0);
}

/** After a briefing that says `hold`, the agent does nothing else until the next. */
export function onBriefings(follow: (briefing: Briefing) => void): void {
  let rest = '';
  let held = false;
  const take = (chunk: Buffer): void => {
    const lines = (rest + chunk.toString('latin1')).split('\n');
    rest = lines.pop() as string;
    for (const line of lines) {
      const briefing: Briefing = JSON.parse(Buffer.from(line, 'latin1').toString());
      held = briefing.hold === true;
      follow(briefing);
    }
  };
  new Inlet(MONITOR_FD, CHUNK_BYTES, (chunk) => {
    take(chunk);
    while (held) take(waitForChunk());
  });
}
