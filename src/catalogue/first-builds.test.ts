import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { FirstBuilds } from './first-builds.ts';

const actor = { project: 'default' };
const patience = { signal: new AbortController().signal };

function firstBuilds(outcome) {
  const [buildImage, changed] = [vi.fn(outcome), vi.fn(async () => {})];
  const builds = new FirstBuilds({ worker: { buildImage }, audit: { record: async () => {} }, log() {}, changed });
  return { builds, buildImage, changed };
}

beforeEach(() => vi.useFakeTimers({ toFake: ['Date', 'setTimeout'] }));
afterEach(() => vi.useRealTimers());

test('a request that has waited long enough gives up, and the build goes on', async () => {
  let finish;
  const { builds, buildImage } = firstBuilds(() => new Promise((resolve) => (finish = resolve)));
  const impatient = builds.wait('browser', actor, { ...patience, waitMs: 45_000 });
  const patient = builds.wait('browser', actor, patience);
  await vi.advanceTimersByTimeAsync(45_000);
  expect(await impatient).toBe(false);
  finish();
  expect(await patient).toBe(true);
  expect(buildImage).toHaveBeenCalledOnce();
});

test('after each failure it waits twice as long, up to ten minutes, and then reminds the pools', async () => {
  const { builds, buildImage, changed } = firstBuilds(async () => {
    throw new StockadeError('disk_full', 'No room');
  });
  for (const [tries, seconds] of [30, 60, 120, 240, 480, 600, 600].entries()) {
    builds.start('browser', actor);
    await vi.advanceTimersByTimeAsync(seconds * 1000 - 1000);
    await expect(builds.wait('browser', actor, patience)).rejects.toMatchObject({
      code: 'disk_full',
      message: expect.stringContaining('No room. The server can try again in 1s'),
    });
    expect(buildImage).toHaveBeenCalledTimes(tries + 1);
    await vi.advanceTimersByTimeAsync(2000);
    expect(changed).toHaveBeenCalledTimes(tries + 1);
  }
});
