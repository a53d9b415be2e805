import fc from 'fast-check';
import { expect, test } from 'vitest';
import { freedBy, shares, sum } from './item.ts';
import { isSelected } from './selector.ts';

const sizes = new Map([...'abcdefgh'].map((part, index) => [part, 2 ** index]));
const items = fc.array(fc.record({ parts: fc.subarray([...sizes.keys()]), bytes: fc.nat(9), goes: fc.boolean() }));
const onDisk = (some) =>
  sum([...new Set(some.flatMap(({ parts }) => parts))].map((part) => sizes.get(part))) +
  sum(some.map(({ bytes }) => bytes));

test('shares add up to what is on disk, and what is freed is what is on disk no more', () => {
  fc.assert(
    fc.property(items, (all) => {
      expect(sum(shares(all, sizes))).toBe(onDisk(all));
      const going = all.filter(({ goes }) => goes);
      expect(sum(freedBy(going, all, sizes))).toBe(onDisk(all) - onDisk(all.filter(({ goes }) => !goes)));
    }),
  );
});

test('a further term never selects more, and a pair selects only what has that very pair', () => {
  const word = fc.constantFrom('a', 'b', '', '__proto__', 'constructor');
  const pairs = fc.array(fc.tuple(word, word), { minLength: 1, maxLength: 2 });
  const optional = (shape) => fc.record(shape, { requiredKeys: [] });
  const item = optional({
    project: word,
    usedAtMs: fc.nat(3),
    sandbox: fc.record({ id: word, metadata: pairs.map(Object.fromEntries) }),
  });
  const selector = optional({ project: word, beforeMs: fc.nat(3), ids: fc.array(word), metadata: pairs });
  fc.assert(
    fc.property(item, selector, (one, terms) => {
      const byEach = Object.entries(terms).every(([key, value]) => isSelected(one, { [key]: value }));
      expect(isSelected(one, terms)).toBe(byEach);
      const own = Object.entries(one.sandbox?.metadata ?? {}).map(String);
      if (terms.metadata)
        expect(isSelected(one, { metadata: terms.metadata })).toBe(
          terms.metadata.every((pair) => own.includes(String(pair))),
        );
    }),
    { numRuns: 1000 },
  );
});
