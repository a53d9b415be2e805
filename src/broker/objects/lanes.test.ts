import { expect, onTestFinished, test, vi } from 'vitest';
import { Lanes } from './lanes.ts';

test('transfers that stall bound how many wait behind them, and for how long, and hold up no other lane', async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const lanes = new Lanes();
  const running = [];
  const stall = (name) => lanes.run(name, () => new Promise((done) => running.push(done))).catch(({ code }) => code);
  const all = Array.from({ length: 513 }, () => stall('one'));
  expect([await all[512], running.length]).toEqual(['exhausted', 8]);
  void stall('other');
  await vi.advanceTimersByTimeAsync(60_000);
  expect([await all[8], running.length]).toEqual(['exhausted', 9]);
  for (const done of running.splice(0)) done();
  await vi.advanceTimersByTimeAsync(1);
  void stall('one');
  expect([await all[0], running.length]).toEqual([undefined, 1]);
});
