import fc from 'fast-check';
import { expect, test } from 'vitest';
import { STANDINGS, standingOf } from './roster.ts';
import { Sandbox, storedFor } from './sandbox.ts';
import { SandboxIndex } from './sandbox-index.ts';
import { Timetable } from './timetable.ts';

const oneOf = fc.constantFrom;
const pairs = fc.uniqueArray(fc.tuple(oneOf('a', 'b'), oneOf('1', '2')), { selector: ([key]) => key });
const changeable = {
  startedAtMs: fc.nat(4),
  template: oneOf('t', 'u'),
  alias: oneOf(undefined, 't', 'named'),
  slot: oneOf(undefined, 'local', 'w1/a', 'w2/a'),
  frozen: oneOf(undefined, 'why'),
  disk: oneOf(undefined, 'd1', 'd2'),
  paused: fc.option(fc.record({ atMs: fc.nat(4), cause: oneOf('idle', 'request') }), { nil: undefined }),
  environment: oneOf([], ['l1'], ['l1', 'l2']).map((layers) => ({ image: { layers } })),
};
const record = fc.record({
  ...changeable,
  project: oneOf('p', 'p', 'q'),
  purpose: oneOf(undefined, undefined, 'a build'),
  metadata: pairs.map(Object.fromEntries),
});
const step = fc.tuple(fc.nat(), fc.option(fc.record(changeable, { requiredKeys: [] })));
const filter = fc.record(
  { standings: fc.subarray([...STANDINGS]), metadata: pairs, template: oneOf('t', 'named'), startedFromMs: fc.nat(4) },
  { requiredKeys: [] },
);

/** Each step changes a sandbox or, with no change, ends it. */
const history = fc.tuple(fc.array(record, { minLength: 1, maxLength: 30, size: 'max' }), fc.array(step));
function play([records, steps]) {
  const index = new SandboxIndex();
  const fixed = { volumes: [], version: 'v', policy: { name: 'default', tier: 'container' } };
  const made = records.map((each, at) => new Sandbox({ ...fixed, ...each, id: `s${at + 10}` }, 0));
  for (const sandbox of made) index.add(sandbox);
  for (const [at, change] of steps) {
    const sandbox = made[at % made.length];
    if (change) sandbox.change(change);
    else index.delete(sandbox);
  }
  return { index, those: (passes) => [...index.all()].filter(({ record }) => passes(record)) };
}

const idsOf = (sandboxes) => [...sandboxes].map(({ record }) => record.id);

test('after any changes, a list has what a look at every sandbox finds', () => {
  fc.assert(
    fc.property(history, filter, fc.nat(), (past, wanted, at) => {
      const { index, those } = play(past);
      const { standings = STANDINGS, metadata = [], template, startedFromMs = 0 } = wanted;
      const expected = those(
        (one) =>
          one.project === 'p' &&
          !one.purpose &&
          standings.includes(standingOf(one)) &&
          metadata.every(([key, value]) => one.metadata[key] === value) &&
          (!template || [one.template, one.alias].includes(template)) &&
          one.startedAtMs >= startedFromMs,
      ).sort((a, b) => a.record.startedAtMs - b.record.startedAtMs);
      expect(index.roster.count('p', wanted)).toBe(expected.length);
      for (const [order, all] of Object.entries({ asc: expected, desc: expected.toReversed() })) {
        const skipped = at % (all.length + 1);
        expect(idsOf(index.roster.find('p', wanted, order, all[skipped - 1]))).toEqual(idsOf(all.slice(skipped)));
      }
    }),
    { numRuns: 300 },
  );
});

test('after any changes, each index has what a look at every sandbox finds', () => {
  fc.assert(
    fc.property(history, (past) => {
      const { index, those } = play(past);
      const expectSame = (found, passes) => expect(idsOf(found).sort()).toEqual(idsOf(those(passes)));
      for (const id of ['d1', 'l2']) expectSame(index.needing(id), (one) => storedFor(one).includes(id));
      expectSame(index.on('w1'), ({ slot }) => slot === 'w1/a');
      expectSame(index.madeFrom('u'), ({ template }) => template === 'u');
      expectSame(index.restingUnder('default'), ({ paused }) => paused?.cause === 'request');
      const times = [...index.restingUnder('default')].map(({ record }) => record.paused.atMs);
      expect(times).toEqual(times.toSorted());
      for (const { like, count } of index.census())
        expect(those((one) => one.project === like.project && standingOf(one) === standingOf(like))).toHaveLength(
          count,
        );
      const counted = (sandboxes) =>
        new Set(sandboxes.flatMap(({ record }) => storedFor(record.paused ? record : { ...record, disk: undefined })));
      expect(counted(index.keepers('p'))).toEqual(counted(those(({ project }) => project === 'p')));
    }),
  );
});

test('a timetable gives the most overdue first, and none that stays due keeps another from its turn', () => {
  const timetable = new Timetable();
  for (const [item, atMs] of Object.entries({ late: 30, b: 2, a: 1, c: 3, gone: 0 })) timetable.set(item, atMs);
  timetable.set('gone', undefined);
  expect([timetable.due(10, 2), timetable.due(11, 2), timetable.due(30, 9)]).toEqual([
    ['a', 'b'],
    ['c', 'a'],
    ['b', 'c', 'a', 'late'],
  ]);
});
