import { expect, test } from 'vitest';
import { companiesOf, wayOf } from './plan.ts';

const gvisor = { policy: { tier: 'gvisor' } };
const [dozing, paused] = ['idle', 'request'].map((cause) => ({ paused: { cause, memory: 'kept' } }));
const deployment = { deployment: {} };

test.each([
  ['a container', {}, '- - files files'],
  ['one with its own kernel', gvisor, 'memory - memory files'],
  ['a container that dozes', dozing, '- - files files'],
  ['a kernel that dozes in RAM', { ...gvisor, ...dozing }, 'memory memory memory files'],
  ['a container that is paused in RAM', paused, '- - paused paused'],
  ['one that is paused on disk', { ...gvisor, ...dozing, slot: undefined }, 'paused paused paused paused'],
  ['one that is frozen', { ...gvisor, frozen: 'why' }, '- - files files'],
  ['one that a client holds', { ...gvisor, held: true }, '- - end end'],
  ['a deployment', deployment, 'replace - replace end'],
  ['a frozen deployment', { ...deployment, frozen: 'why' }, '- - end end'],
  ['a build', { purpose: 'a build', held: true }, '- - - -'],
])('%s: to move, to finish, at the timeout, and after refusals', (_, changes, ways) => {
  const record = { slot: 'a/1', policy: { tier: 'container' }, ...changes };
  const found = [
    wayOf(record, { mode: 'move', isOverdue: false }, 9),
    wayOf(record, { mode: 'finish', isOverdue: false }, 0),
    wayOf(record, { mode: 'finish', isOverdue: true }, 0),
    wayOf(record, { mode: 'move', isOverdue: true }, 2),
  ];
  expect(found.map((way) => way ?? '-').join(' ')).toBe(ways);
});

test('those that share a volume, even through others, leave together', () => {
  const sandboxes = ['x', '', 'y', 'z', 'xy', 'y'].map((ids, id) => ({
    record: { id, slot: 'a/1', volumes: [...ids].map((stored) => ({ volume: { stored } })) },
  }));
  const found = companiesOf(sandboxes).map((company) => company.map(({ record }) => record.id).sort());
  expect(found).toEqual([[0, 2, 4, 5], [1], [3]]);
});
