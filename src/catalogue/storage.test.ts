import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { openStore } from '../store/store.ts';
import { Storage } from './storage.ts';

async function storageOf(files) {
  const store = await openStore(`${scratchDirectory()}/state.db`);
  onTestFinished(() => store.close());
  const worker = {
    stored: vi.fn(async (only) => files.filter(({ id }) => only?.includes(id) ?? true)),
    async remove(id) {
      await nextTurn();
      files.splice(
        files.findIndex((file) => file.id === id),
        1,
      );
    },
  };
  return { worker, storage: await Storage.open(store, worker, () => {}) };
}

test('a layer whose deletion has begun is not listed to one who then holds it', async () => {
  const { storage } = await storageOf([{ kind: 'layer', id: 'going', bytes: 1 }]);
  void storage.release(['going']);
  storage.hold(['going']);
  expect(await storage.list()).toEqual([]);
});

test('only the files that are asked about are measured, layers once and disks each time', async () => {
  const layers = Array.from({ length: 1200 }, (_, n) => ({ kind: 'layer', id: `${n}`, bytes: n }));
  const { storage, worker } = await storageOf([...layers, { kind: 'disk', id: 'disk', bytes: 7 }]);
  const ids = ['disk', ...layers.slice(100).map(({ id }) => id)];
  const sizes = await storage.sizesOf(ids);
  expect([sizes.size, sizes.get('disk'), sizes.get('100')]).toEqual([1101, 7, 100]);
  expect(worker.stored.mock.calls.map(([only]) => only.length)).toEqual([500, 500, 101]);
  expect(await storage.sizesOf(ids)).toEqual(sizes);
  expect(worker.stored.mock.calls.slice(3)).toEqual([[['disk']]]);
  await storage.release(['100']);
  expect((await storage.sizesOf(['100'])).size).toBe(0);
});
