import { expect, test } from 'vitest';
import { storageSection } from './storage-section.ts';

const DAY_MS = 86_400_000;
const read = (caches) => storageSection({}).safeParse({ caches });

test.each([
  [undefined, 14 * DAY_MS],
  [null, 14 * DAY_MS],
  ['2s', 2000],
  ['Never', undefined],
])('a period of %s is %s ms', (given, ms) => {
  expect(read(given).data).toEqual({ cachesMs: ms, unnamedTemplatesMs: 14 * DAY_MS });
});

test.each([0, 14, '0s', '', false, 'always'])('%j is refused, and not read as at once or as never', (given) => {
  expect(read(given).error.issues[0].message).toContain('expected a duration');
});
