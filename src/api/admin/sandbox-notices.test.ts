import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { FrameDecoder } from '../../core/frames.ts';
import { MiB } from '../../core/units.ts';
import { Sandbox } from '../../sandboxes/sandbox.ts';
import { SandboxNotices } from './sandbox-notices.ts';

test("a holder is told only of its own sandbox's troubles, and of what it was too slow for", () => {
  let commit;
  const notices = new SandboxNotices({ subscribe: (subscriber) => (commit = subscriber) });
  const holder = new PassThrough({ readableHighWaterMark: 4 * MiB });
  holder.cork();
  notices.follow(new Sandbox({ id: 'mine' }, 0), holder);
  commit({ type: 'network.limit', sandbox: 'other', message: 'theirs' });
  commit({ type: 'command.start', sandbox: 'mine', message: 'ordinary' });
  for (let n = 0; n < 3000; n++) commit({ type: 'network.limit', sandbox: 'mine', message: 'x'.repeat(1000) });
  expect(holder.writableLength).toBeLessThan(1.1 * MiB);
  holder.uncork();
  const told = [...new FrameDecoder().push(holder.read(holder.readableLength))].map(({ value }) => value);
  expect(told.filter(({ message }) => message.length !== 1000)).toEqual([{ type: 'missed', message: '' }]);
});
