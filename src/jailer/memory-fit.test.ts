import { expect, test } from 'vitest';
import { GiB } from '../core/units.ts';
import { misfits } from './memory-fit.ts';

const machine = { cpus: 1, memoryBytes: GiB, processes: 512, emulated: false };
const image = { base: 'base-1', layers: ['a', 'b'] };
const shape = { tier: 'microvm', machine, image, volumes: [], readOnlyRoot: false, sudo: true, diskBytes: GiB };
const made = { shape, fingerprint: { 'the version': '10' } };
const shaped = (change) => ({ shape: { ...shape, ...change } });

test.each([
  [shaped({ tier: 'container', machine: undefined }), 'the tier changed from microvm to container'],
  [shaped({ machine: { ...machine, cpus: 2 } }), 'the number of processors changed from 1 to 2'],
  [shaped({ machine: { ...machine, memoryBytes: GiB + 1 } }), 'the memory limit changed from 1GiB to 1073741825B'],
  [shaped({ machine: { ...machine, processes: 64 } }), 'the limit on processes changed from 512 to 64'],
  [shaped({ machine: { ...machine, emulated: true } }), 'host.emulateMicrovms changed from false to true'],
  [shaped({ sudo: false }), 'filesystem.sudo changed from true to false'],
  [shaped({ readOnlyRoot: true }), 'filesystem.root changed from writable to read-only'],
  [shaped({ volumes: [{ volume: { host: 'h' }, path: '/h', readOnly: true }] }), 'it was stored with other volumes'],
  [shaped({ image: { ...image, layers: ['b', 'a'] } }), 'it was stored with other files'],
  [shaped({ image: { ...image, base: 'base-2' } }), 'it was stored with other files'],
  [{ disk: 'kept' }, 'it was stored with other files'],
  [{ fingerprint: { 'the version': '11' } }, 'the version changed from 10 to 11'],
  [{ fingerprint: { 'the version': 'x'.repeat(500) } }, 'the version changed'],
  [{ fingerprint: {} }, 'the version changed from 10 to unknown'],
])('memory is refused, and the difference named (%#)', (change, why) => {
  expect(misfits(made, { ...made, ...change })).toEqual([why]);
});

test('memory fits a disk of another size', () => {
  expect(misfits(made, { ...made, ...shaped({ diskBytes: 2 * GiB }) })).toEqual([]);
});
