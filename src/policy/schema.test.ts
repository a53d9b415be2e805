import { expect, test } from 'vitest';
import { GiB, MiB } from '../core/units.ts';
import { DEFAULT_POLICY, strictPolicy } from './policy.ts';
import { policySchema, resolvePolicy } from './schema.ts';

const resolve = (written, base = DEFAULT_POLICY) => resolvePolicy('mine', policySchema.parse(written), base);
const refusedKeys = (written) => policySchema.safeParse(written).error?.issues.map(({ path }) => path.join('.'));

test.each([null, {}, { limits: null, filesystem: {} }])('the policy %j is its base under another name', (written) => {
  const base = strictPolicy(DEFAULT_POLICY);
  expect(resolve(written, base)).toEqual({ ...base, name: 'mine' });
});

test('each key that is written replaces that of the base', () => {
  const limits = { cpus: 0.5, memory: '48MiB', disk: '5GiB', processes: 16, lifetime: '1h' };
  expect(resolve({ tier: 'Container', limits, filesystem: { root: 'ReadOnly', sudo: false } })).toEqual({
    ...DEFAULT_POLICY,
    name: 'mine',
    tier: 'container',
    limits: { cpus: 0.5, memoryBytes: 48 * MiB, diskBytes: 5 * GiB, processes: 16, lifetimeMs: 3_600_000 },
    filesystem: { root: 'read-only', sudo: false },
  });
});

test.each([
  ['limits', 'cpus', [0, -1, 1025, '2', Number.NaN, null]],
  ['limits', 'memory', [512, '512', '47MiB', '9TiB', null]],
  ['limits', 'disk', ['15MiB', 'unlimited']],
  ['limits', 'processes', [15, 100.5, Infinity]],
  ['limits', 'lifetime', [60, '0s', '999ms']],
  ['filesystem', 'root', ['ro', true, null]],
  ['filesystem', 'sudo', ['false', 'no', 0, null]],
])('%s.%s cannot be any of %j', (section, key, values) => {
  for (const value of values) expect(refusedKeys({ [section]: { [key]: value } })).toContain(`${section}.${key}`);
});

test.each([
  ['tier', 'gvisor'],
  ['tier', 'microvm'],
])('%s: %s cannot be enforced, and is refused', (key, value) => expect(refusedKeys({ [key]: value })).toEqual([key]));

test.each(['models', 'tools', 'storage'])('%s is refused unless it is empty', (key) => {
  for (const value of [null, [], {}]) expect(refusedKeys({ [key]: value })).toBeUndefined();
  for (const value of [['a.test'], { allow: ['*'] }, 'all', true, 0]) {
    expect(refusedKeys({ [key]: value })).toEqual([key]);
  }
});
