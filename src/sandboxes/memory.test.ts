import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MAX_LAYERS } from '../core/image.ts';
import { TIERS } from '../core/tiers.ts';
import { obstacleOf } from './copies.ts';
import { memoryOf, misfitOf } from './memory.ts';
import { acceptsToken, grantSession, tokenHashesOf } from './session-grant.ts';

const setting = fc.record({
  policy: fc.record({
    tier: fc.constantFrom(...TIERS),
    filesystem: fc.record({ sudo: fc.boolean(), root: fc.constantFrom('writable', 'read-only') }),
  }),
  limits: fc.record({
    cpus: fc.constantFrom(1, 2),
    memoryBytes: fc.constantFrom(2 ** 30, 2 ** 30 + 1),
    processes: fc.constantFrom(64, 65),
  }),
  volumes: fc.constant([]),
});

test('memory fits exactly the setting that it was taken in', () => {
  const property = fc.property(setting, setting, (taken, wanted) => {
    const memory = memoryOf(taken, 'id');
    expect(misfitOf(memory, taken)).toBeUndefined();
    expect(misfitOf(memory, wanted) === undefined).toBe(JSON.stringify(taken) === JSON.stringify(wanted));
  });
  fc.assert(property, { numRuns: 1000 });
});

test('a copy whose layers must be merged keeps no memory', () => {
  const at = (depth) => obstacleOf({ volumes: [], environment: { image: { layers: Array(depth) } } }, {});
  expect([at(MAX_LAYERS - 1), at(MAX_LAYERS)]).toEqual([undefined, 'its layers had to be merged']);
});

test('a long line of copies accepts its first token and its latest ones, and none of a copy that came after', () => {
  const line = [grantSession({ id: 'first' })];
  for (let count = 0; count < 100; count++) line.push(grantSession({ id: 'copy' }, tokenHashesOf(line.at(-1))));
  const accepted = line.flatMap(({ token }, index) => (acceptsToken(line[99], token) ? index : []));
  expect(accepted).toEqual([0, ...Array.from({ length: 32 }, (_, index) => 68 + index)]);
  expect(acceptsToken(line[99], line[99].formerHashes[0])).toBe(false);
});
