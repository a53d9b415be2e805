import { expect, test } from 'vitest';
import { GiB } from '../core/units.ts';
import { JAILER_REQUESTS } from './requests.ts';

const slot = '0123456789ab';
const limits = { cpus: 1, memoryBytes: GiB, processes: 512 };
const shape = { image: 'base-1', readOnlyRoot: false, sudo: true, diskBytes: GiB, sharedMemoryBytes: GiB };
const VALID = {
  create: { shape, limits, spare: true },
  claim: { slot, limits, deadlineMs: 1 },
  destroy: { slot },
  freeze: { slot, frozen: true },
  list: null,
  disk: { slot },
  budget: { memoryBytes: GiB, reserveDiskBytes: GiB },
  settle: null,
};

const BAD_NAMES = ['', '.', '..', `../${slot}`, `${slot}/..`, `/${slot}`, `${slot}\n`, `${slot}\0`, '--help', 'a,b:c'];
const BAD = { string: [...BAD_NAMES, [slot]], number: [-1, 0, 1e300, '512'], boolean: ['false', 0] };

/** Every request that differs from a valid one in one place. */
function spoilt(value) {
  if (value === null) return [{ path: 'x' }, 'x'];
  if (typeof value !== 'object') return [...BAD[typeof value], null, undefined];
  const badFor = (key) => spoilt(value[key]).filter((bad) => !(key === 'reserveDiskBytes' && bad === 0));
  const changed = Object.keys(value).flatMap((key) => badFor(key).map((bad) => ({ ...value, [key]: bad })));
  return [{ ...value, path: 'x' }, ...changed];
}

test.each(Object.keys(JAILER_REQUESTS))('%s takes no path, extra field, missing field or unbounded size', (method) => {
  const schema = JAILER_REQUESTS[method];
  expect(schema.parse(VALID[method])).toEqual(VALID[method]);
  expect(spoilt(VALID[method]).filter((request) => schema.safeParse(request).success)).toEqual([]);
});
