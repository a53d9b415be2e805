import { expect, test } from 'vitest';
import { GiB } from '../core/units.ts';
import { Quotas } from './quotas.ts';

const LIMITS = { cpus: 0.1, memoryBytes: GiB };
const project = (quotas) => ({ id: 'acme', maxSandboxes: null, maxMemoryBytes: null, maxCpus: null, ...quotas });

test.each([
  [{ maxSandboxes: 3 }, 'The sandboxes quota of project "acme" is 3, and this would make 4'],
  [{ maxMemoryBytes: 3 * GiB }, 'The memory quota of project "acme" is 3GiB, and this would make 4GiB'],
  [{ maxCpus: 0.3 }, 'The cpus quota of project "acme" is 0.3, and this would make 0.4'],
])('a quota of %j can be filled, but not passed until something is released', (quota, message) => {
  const quotas = new Quotas();
  const take = () => quotas.take(project(quota), LIMITS);
  for (let taken = 0; taken < 3; taken++) take();
  expect(take).toThrow(expect.objectContaining({ code: 'exhausted', message: expect.stringContaining(message) }));
  expect(quotas.useOf('acme')).toEqual({ sandboxes: 3, memoryBytes: 3 * GiB, cpus: 0.3 });
  quotas.release('acme', LIMITS);
  expect(take).not.toThrow();
});

test('a quota of zero allows nothing', () => {
  expect(() => new Quotas().take(project({ maxSandboxes: 0 }), LIMITS)).toThrow('quota');
});

test('running sandboxes count against their own project only, even past its quota', () => {
  const quotas = new Quotas();
  for (let found = 0; found < 2; found++) quotas.count('acme', LIMITS);
  expect(() => quotas.take(project({ maxSandboxes: 1 }), LIMITS)).toThrow('would make 3');
  expect(() => quotas.take(project({ id: 'other', maxSandboxes: 1 }), LIMITS)).not.toThrow();
});

test('releasing all that was taken leaves exactly nothing', () => {
  const quotas = new Quotas();
  const all = [0.1, 0.7, 1 / 3, 2 / 3, 0.1234565, 0.1234565, 1024].map((cpus) => ({ ...LIMITS, cpus }));
  for (const limits of all) quotas.take(project(), limits);
  for (const limits of all) quotas.release('acme', limits);
  expect(quotas.useOf('acme')).toEqual({ sandboxes: 0, memoryBytes: 0, cpus: 0 });
});
