import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatBytes, formatDuration, formatExactBytes, GiB, MiB, parseBytes, parseDurationMs } from './units.ts';

test.each([
  ['512MiB', 512 * MiB],
  ['512m', 512 * MiB],
  ['512Mi', 512 * MiB],
  ['512MB', 512_000_000],
  [' 1.5 gib ', 1.5 * GiB],
  ['2TiB', 2048 * GiB],
  ['0B', 0],
])('the size %j is %d bytes', (text, bytes) => expect(parseBytes(text)).toBe(bytes));

test.each(['', '512', 'MiB', '-1MiB', '1,5GiB', '1e3MiB', '0x10MiB', '1GiB 2MiB', '1PiB', '99999999TiB'])(
  '%j is not a size',
  (text) => expect(parseBytes(text)).toBeUndefined(),
);

test.each([
  ['250ms', 250],
  ['90s', 90_000],
  ['1.5H', 5_400_000],
  ['1h30m', 5_400_000],
  ['1 h 30 m', 5_400_000],
  ['30d', 2_592_000_000],
])('the duration %j is %d ms', (text, ms) => expect(parseDurationMs(text)).toBe(ms));

test.each(['', '90', '1h30', '-5s', '1h-5m', '1:30', '1y', '999999999999d'])('%j is not a duration', (text) =>
  expect(parseDurationMs(text)).toBeUndefined(),
);

test.each([
  [0, '0B', '0B'],
  [1536 * MiB, '1.5GiB', '1.5GiB'],
  [2049 * MiB, '2GiB', '2049MiB'],
  [3e9, '2.79GiB', '3GB'],
  [MiB + 1, '1MiB', '1048577B'],
])('%d bytes are about %s, and exactly %s', (bytes, about, exactly) => {
  expect([formatBytes(bytes), formatExactBytes(bytes)]).toEqual([about, exactly]);
});

test('a duration or an exact size reads back as it was written', () => {
  fc.assert(
    fc.property(fc.maxSafeNat(), (value) => {
      expect(parseDurationMs(formatDuration(value))).toBe(value);
      expect(parseBytes(formatExactBytes(value))).toBe(value);
    }),
  );
});
