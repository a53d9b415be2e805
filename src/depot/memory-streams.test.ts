import { Duplex, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { StockadeError } from '../core/errors.ts';
import { GiB } from '../core/units.ts';
import { checkedMemory, deliverMemory } from './memory-streams.ts';

const { signal } = new AbortController();
const shape = {
  ...{ tier: 'gvisor', image: { layers: [] }, volumes: [], readOnlyRoot: false, sudo: true },
  ...{ diskBytes: GiB, sharedMemoryBytes: GiB },
};
const passportOf = (bytes, change) => ({
  ...{ shape, fingerprint: {}, program: '0123456789abcdef', files: [{ name: 'pages.img', bytes }] },
  ...change,
});
const memoryOf = (passport, content) => Buffer.concat([Buffer.from(`${JSON.stringify(passport)}\n`), content]);
const checked = (pieces, maxBytes = 1000) => buffer(checkedMemory(Readable.from(pieces), maxBytes));
const content = fc.uint8Array({ minLength: 1, maxLength: 1000 }).map(Buffer.from);

test('a whole memory passes however it is cut up, and one with any other length does not', () =>
  fc.assert(
    fc.asyncProperty(content, cuts, fc.nat(), async (bytes, sizes, at) => {
      const whole = memoryOf(passportOf(bytes.length), bytes);
      expect((await checked(chunked(whole, sizes))).subarray(-bytes.length)).toEqual(bytes);
      await expect(checked(chunked(whole.subarray(0, at % whole.length), sizes))).rejects.toThrow('cut short');
      await expect(checked([whole, Buffer.of(0)])).rejects.toThrow('larger than its passport says');
    }),
    { numRuns: 30 },
  ));

test('whatever else a worker sends is refused with an error of our own', () =>
  fc.assert(
    fc.asyncProperty(fc.oneof(content, fc.json().map(Buffer.from)), async (bytes) => {
      await expect(checked([bytes, Buffer.from('\n')])).rejects.toBeInstanceOf(StockadeError);
    }),
  ));

test.each([
  ['more than the sandbox could hold', passportOf(1001), 'far larger'],
  ['a path for a file', passportOf(0, { files: [{ name: '../manifest.json', bytes: 0 }] }), 'cannot be read'],
  ['a path for the program', passportOf(0, { program: '../../../tmp' }), 'cannot be read'],
  ['no end', passportOf(0, { more: 'x'.repeat(30_000) }), 'too long'],
])('a passport with %s is refused', async (_, passport, why) => {
  await expect(checked([memoryOf(passport, Buffer.alloc(0))])).rejects.toThrow(why);
});

test.each([
  ['{}\n', undefined],
  ['{"failure":{"code":"disk_full","message":"No room"}}\n', 'No room'],
  ['', 'cut short'],
])('a delivery counts only once the worker has confirmed it: %j', async (answer, failure) => {
  const worker = new Duplex({
    read() {},
    write(_, __, done) {
      this.push(answer);
      this.push(null);
      done();
    },
  });
  const delivery = deliverMemory(Readable.from([memoryOf(passportOf(1), Buffer.of(7))]), async () => worker, signal);
  await (failure ? expect(delivery).rejects.toThrow(failure) : delivery);
});
