import { expect, onTestFinished, test, vi } from 'vitest';
import { SignIns } from './sign-ins.ts';

function withClock() {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const key = { id: 'k1', project: 'default', role: 'admin', expiresAtMs: null, revokedAtMs: null };
  return { key, signIns: new SignIns({ record: async () => {} }) };
}

test('a link lasts five minutes, and a sign-in twelve hours', async () => {
  const { key, signIns } = withClock();
  const [link, token] = [await signIns.link(key), await signIns.start(key)];
  vi.advanceTimersByTime(5 * 60_000);
  expect(() => signIns.redeem(link.secret)).toThrow('expired');
  expect(signIns.authenticate(token.secret).id).toBe('k1');
  vi.advanceTimersByTime(12 * 3_600_000 - 5 * 60_000);
  expect(() => signIns.authenticate(token.secret)).toThrow('ended');
});

test('past a hundred sign-ins of a key, the oldest ends', async () => {
  const { key, signIns } = withClock();
  const all = [];
  for (let n = 0; n <= 100; n++) all.push((await signIns.start(key)).secret);
  expect(() => signIns.authenticate(all[0])).toThrow('ended');
  expect(signIns.authenticate(all[1]).id).toBe('k1');
});

test('an idle server is kept for a link that waits, and for a page that calls', async () => {
  const { key, signIns } = withClock();
  const isBusyAfter = (minutes) => vi.advanceTimersByTime(minutes * 60_000) && signIns.isBusy;
  const link = await signIns.link(key);
  expect(isBusyAfter(4)).toBe(true);
  const { secret } = await signIns.redeem(link.secret);
  expect([isBusyAfter(2), isBusyAfter(2)]).toEqual([true, false]);
  signIns.authenticate(secret);
  expect(isBusyAfter(1)).toBe(true);
});
