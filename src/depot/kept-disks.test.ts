import { expect, test } from 'vitest';
import { Couriers } from './couriers.ts';
import { KeptDisks } from './kept-disks.ts';

const KEPT = { disk: 'disk', project: 'ours', image: { layers: ['forked'] }, limits: { diskBytes: 1 } };

test('a disk is not kept until the image under it is, and the next try stores both', async () => {
  const inS3 = new Map();
  const refusals = [new Error('S3 is down')];
  const parts = {
    parcels: { labelOf: (id) => inS3.get(id), write: async (id, _, label) => inS3.set(id, label()) },
    fleet: { holdersOf: () => ['worker'], noteStored() {} },
    couriers: new Couriers(),
    above: () => ({ withScratch: (use) => use('scratch') }),
  };
  const keepImage = async () => (refusals.length > 0 ? Promise.reject(refusals.pop()) : inS3.set('forked', {}));
  const disks = new KeptDisks(parts, { keepImage });
  await expect(disks.keep(KEPT)).rejects.toThrow('S3 is down');
  expect(disks.isKept(KEPT)).toBe(false);
  await disks.keep(KEPT);
  expect([...inS3.keys()]).toEqual(['forked', 'disk']);
});
