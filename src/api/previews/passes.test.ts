import { afterEach, expect, test, vi } from 'vitest';
import { Passes } from './passes.ts';

const sandbox = {};
const issuer = { revokedAtMs: null, expiresAtMs: null };
afterEach(() => vi.useRealTimers());

test.each([
  ['link', issuer, 5 * 60_000],
  ['cookie', issuer, 12 * 3_600_000],
  ['cookie', { ...issuer, expiresAtMs: 1000 }, 1000],
])('a %s ends with its own time, or its key', (kind, key, lifetimeMs) => {
  vi.useFakeTimers({ now: 0 });
  const passes = new Passes();
  const [early, late] = [1, 2].map(() => passes.issue(kind, sandbox, 80, key).secret);
  vi.setSystemTime(lifetimeMs - 1);
  expect(passes.present(kind, sandbox, 80, early)).toBeDefined();
  vi.setSystemTime(lifetimeMs);
  expect(passes.present(kind, sandbox, 80, late)).toBeUndefined();
});

test('a link is no cookie, and a sandbox keeps its newest thousand', () => {
  const passes = new Passes();
  const secrets = Array.from({ length: 1001 }, () => passes.issue('link', sandbox, 80, issuer).secret);
  expect(passes.present('cookie', sandbox, 80, secrets[5])).toBeUndefined();
  expect(secrets.filter((secret) => passes.present('link', sandbox, 80, secret))).toEqual(secrets.slice(1));
});
