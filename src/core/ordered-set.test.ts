import fc from 'fast-check';
import { expect, test } from 'vitest';
import { OrderedSet } from './ordered-set.ts';

test('it agrees with a sorted array, across many blocks and as they empty', () => {
  const run = fc.record({
    from: fc.nat(3000),
    length: fc.nat(1500),
    step: fc.constantFrom(1, 2, -1),
    adds: fc.boolean(),
  });
  fc.assert(
    fc.property(fc.array(run, { maxLength: 8 }), fc.integer({ min: -1600, max: 6100 }), (runs, key) => {
      const set = new OrderedSet((a, b) => a - b);
      const model = new Set();
      for (const { from, length, step, adds } of runs) {
        for (const item of Array.from({ length }, (_, index) => from + index * step)) {
          if (!adds || !model.has(item)) for (const each of [set, model]) each[adds ? 'add' : 'delete'](item);
        }
      }
      const sorted = [...model].sort((a, b) => a - b);
      const [above, below] = [sorted.filter((item) => item > key), sorted.filter((item) => item < key).reverse()];
      expect([set.size, set.countAbove(key)]).toEqual([sorted.length, above.length]);
      expect([set.above(), set.below(), set.above(key), set.below(key)].map((walk) => [...walk].join())).toEqual(
        [sorted, sorted.toReversed(), above, below].map(String),
      );
    }),
    { numRuns: 60 },
  );
});
