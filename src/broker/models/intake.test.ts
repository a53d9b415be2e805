import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { Scrubber } from '../../gate/scrubber.ts';
import { Intake } from './intake.ts';
import { readWhole } from './relay.ts';

const MiB = 1 << 20;

test('calls in flight hold only so much, for a sandbox and for all, until their replies close', () => {
  const intake = new Intake();
  const take = (sandbox, bytes) => {
    const response = new EventEmitter();
    return { refusal: intake.holdFor({ sandbox, response })(bytes)?.code, close: () => response.emit('close') };
  };
  const sandboxes = [{}, {}, {}, {}];
  const first = take(sandboxes[0], 256 * MiB);
  expect([first.refusal, take(sandboxes[0], 1).refusal]).toEqual([undefined, 'exhausted']);
  for (const sandbox of sandboxes.slice(1)) expect(take(sandbox, 256 * MiB).refusal).toBeUndefined();
  expect(take({}, 1).refusal).toBe('exhausted');
  first.close();
  expect(take(sandboxes[0], 256 * MiB).refusal).toBeUndefined();
});

test("a provider's reply counts against that room, and has a limit of its own", async () => {
  const line = { scrubber: new Scrubber([]), fault: (what) => new Error(what) };
  const replyOf = (mebibytes) =>
    Object.assign(Readable.from(Array(mebibytes).fill(Buffer.alloc(MiB))), { headers: {} });
  await expect(readWhole(replyOf(1), line, () => new Error('No room'))).rejects.toThrow('No room');
  await expect(readWhole(replyOf(129), line, () => undefined).then(() => 'read')).rejects.toThrow('sent more than 128');
});
