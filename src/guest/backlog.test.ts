import fc from 'fast-check';
import { expect, test } from 'vitest';
import { FrameDecoder } from '../core/frames.ts';
import { MiB } from '../core/units.ts';
import { Backlog } from './backlog.ts';

const tagged = (pieces) => pieces.flatMap(({ kind, bytes }) => [...bytes].map((byte) => `${kind} ${byte}`));

test('it gives exactly what came after any offset, each byte on its own stream', () => {
  const piece = fc.record({ kind: fc.constantFrom('data', 'stderr'), bytes: fc.uint8Array({ minLength: 1 }) });
  const property = fc.property(fc.array(piece), fc.nat(100), (pieces, from) => {
    const backlog = new Backlog();
    for (const { kind, bytes } of pieces) backlog.add(kind, Buffer.from(bytes));
    const given = [...new FrameDecoder().push(Buffer.concat(backlog.since(from).frames))];
    expect(tagged(given)).toEqual(tagged(pieces).slice(from));
  });
  fc.assert(property, { seed: 1 });
});

test('it fills, and once trimmed says where what is left begins', () => {
  const backlog = new Backlog();
  for (let count = 0; count < 6; count++) backlog.add('data', Buffer.alloc(MiB));
  expect(backlog.isFull).toBe(true);
  backlog.trim(MiB / 2);
  expect([backlog.isFull, backlog.since(0).offset]).toEqual([false, 4 * MiB]);
});
