import { expect, onTestFinished, test, vi } from 'vitest';
import { Repeats } from './repeats.ts';

const EVENT = {
  type: 'refusal',
  project: 'acme',
  sandbox: 's1',
  actor: 'key',
  message: 'No',
  details: { status: 403 },
};

test('past the allowance events are counted, and the count is written once', () => {
  const write = vi.fn();
  const repeats = new Repeats(write);
  const admitted = [1, 2, 3, 4, 5].map((n) => repeats.admit({ ...EVENT, message: `No ${n}` }, '', 2));
  repeats.flush();
  repeats.flush();
  expect(admitted).toEqual([true, true, false, false, false]);
  expect(write.mock.calls).toEqual([
    [{ ...EVENT, message: '3 more like: No 5', details: { status: 403, repeats: 3 } }],
  ]);
});

test.each(['type', 'project', 'sandbox', 'actor', 'kind'])('a flood does not hide an event of another %s', (field) => {
  const repeats = new Repeats(() => {});
  repeats.admit(EVENT, '', 1);
  const { kind = '', ...other } = { ...EVENT, [field]: 'other' };
  expect([repeats.admit(EVENT, '', 1), repeats.admit(other, kind, 1)]).toEqual([false, true]);
});

test('the allowance is renewed after ten seconds, even if the clock is set back', () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const repeats = new Repeats(() => {});
  vi.setSystemTime(0);
  const admitted = [0, 9999, 1].map((ms) => {
    vi.advanceTimersByTime(ms);
    repeats.flushIfDue();
    return repeats.admit(EVENT, '', 1);
  });
  expect(admitted).toEqual([true, false, true]);
});
