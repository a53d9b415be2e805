import { expect, test, vi } from 'vitest';
import { MiB } from '../core/units.ts';
import { DiskGuard } from './disk-guard.ts';

const RESERVE = 1000;
const [PLENTY, LOW, CRITICAL] = [RESERVE, RESERVE / 2, RESERVE / 2 - 1];

// Each round is the free space and each slot's footprint, in MiB, and then the slots that are named.
test.each([
  ['nobody while half of the reserve is left', [LOW, { a: 0 }], [LOW, { a: 400 }]],
  ['the writer, and not the largest', [LOW, { a: 0, big: 900 }], [CRITICAL, { a: 50, big: 900 }, 'a']],
  ['the fastest writers only', [LOW, { a: 0, b: 0, c: 0 }], [CRITICAL, { a: 90, b: 50, c: 9 }, 'a', 'b']],
  ['nobody when something else fills the host', [LOW, { a: 300 }], [CRITICAL, { a: 300 }], [0, { a: 300.5 }]],
  ['nobody for growth that has stopped', [LOW, { a: 0 }], [LOW, { a: 300 }], [CRITICAL, { a: 300 }]],
  ['nobody for growth before the shortage', [LOW, { a: 0 }], [PLENTY, { a: 300 }], [CRITICAL, { a: 300 }]],
  ['a new slot only once it grows', [LOW, {}], [CRITICAL, { a: 5 }], [CRITICAL, { a: 9 }, 'a']],
  ['a slow writer in the end', [CRITICAL, { a: 0 }], [CRITICAL, { a: 0.6 }], [CRITICAL, { a: 1.2 }, 'a']],
  ['a slot that shrinks and grows again', [LOW, { a: 90 }], [CRITICAL, { a: 10 }], [CRITICAL, { a: 50 }, 'a']],
])('it names %s', (_, ...rounds) => {
  const guard = new DiskGuard(RESERVE * MiB);
  for (const [free, sizes, ...named] of rounds) {
    const footprints = Object.fromEntries(Object.entries(sizes).map(([slot, size]) => [slot, size * MiB]));
    expect(guard.offenders(free * MiB, () => footprints)).toEqual(named);
  }
});

test('nothing is measured while the reserve is whole', () => {
  const footprints = vi.fn();
  expect(new DiskGuard(MiB).offenders(MiB, footprints)).toEqual([]);
  expect(footprints).not.toHaveBeenCalled();
});
