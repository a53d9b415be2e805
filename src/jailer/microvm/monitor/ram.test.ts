import { closeSync, fstatSync, readFileSync, writeSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MiB } from '../../../core/units.ts';
import { fileInMemory, Ram } from './ram.ffi.ts';

const BYTES = 3 * MiB;
const DEVICES = Buffer.from('devices');
const contentOf = ({ fd }) => readFileSync(`/proc/self/fd/${fd}`);
const stored = (ram) => Buffer.concat([...ram.store(DEVICES)]);

test('what is stored is restored, and the original is unchanged', () => {
  const run = fc.record({ at: fc.nat(2 * MiB), length: fc.nat(MiB), byte: fc.constantFrom(0, 1, 255) });
  fc.assert(
    fc.property(fc.array(run, { maxLength: 6 }), (runs) => {
      const [ram, copy] = [new Ram(BYTES), new Ram(BYTES)];
      for (const { at, length, byte } of runs) writeSync(ram.fd, Buffer.alloc(length, byte), 0, length, at);
      const before = contentOf(ram);
      const file = fileInMemory(stored(ram));
      expect(copy.load(file)).toEqual(DEVICES);
      expect([contentOf(copy).equals(before), contentOf(ram).equals(before)]).toEqual([true, true]);
      for (const fd of [ram.fd, copy.fd, file]) closeSync(fd);
    }),
    { numRuns: 20 },
  );
});

test('pages of zeros take no room in the file, and go back to the host', () => {
  const ram = new Ram(BYTES);
  writeSync(ram.fd, Buffer.alloc(BYTES).fill(1, 5000, 5001));
  expect(stored(ram).length).toBeLessThan(4200);
  expect(fstatSync(ram.fd).blocks * 512).toBe(4096);
});

test.each([0, 5, 100, -1])('a file that is cut at %i is refused', (end) => {
  const ram = new Ram(BYTES);
  writeSync(ram.fd, 'x');
  expect(() => new Ram(BYTES).load(fileInMemory(stored(ram).subarray(0, end)))).toThrow('cut short');
});
