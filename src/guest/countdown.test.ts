import { expect, onTestFinished, test, vi } from 'vitest';
import { Countdown } from './countdown.ts';

test.each([
  { countHeldTime: false, leftMs: 900 },
  { countHeldTime: true, leftMs: 400 },
])('held for 500 ms of the day, by any monotonic clock, it has $leftMs left', ({ countHeldTime, leftMs }) => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const onEnd = vi.fn();
  const countdown = new Countdown(1000, onEnd);
  vi.advanceTimersByTime(100);
  countdown.hold();
  const heldAtMs = Date.now();
  vi.advanceTimersByTime(60_000);
  vi.setSystemTime(heldAtMs + 500);
  countdown.resume({ countHeldTime });
  vi.advanceTimersByTime(leftMs - 1);
  expect(onEnd).not.toHaveBeenCalled();
  vi.advanceTimersByTime(1);
  expect(onEnd).toHaveBeenCalledOnce();
});
