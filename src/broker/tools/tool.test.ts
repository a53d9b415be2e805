import fc from 'fast-check';
import { expect, test } from 'vitest';
import { agentNameOf } from './tool.ts';

test('every tool has a name of its own that providers take', () => {
  const name = fc.string({
    unit: fc.constantFrom('a', '_', '.', '-', '/', 'b'.repeat(40)),
    minLength: 1,
    maxLength: 3,
  });
  const id = fc.tuple(fc.constantFrom('s', 's-a'), name).map((parts) => parts.join('.'));
  fc.assert(
    fc.property(fc.uniqueArray(id, { minLength: 20 }), (ids) => {
      const names = ids.map(agentNameOf);
      for (const one of names) expect(one).toMatch(/^[a-z][\w-]{1,47}$/);
      expect(new Set(names).size).toBe(ids.length);
    }),
  );
});
