import { expect, onTestFinished, test, vi } from 'vitest';
import { UploadLinks } from './upload-links.ts';

const linkOf = (project) => ({ issuer: { project, revokedAtMs: null, expiresAtMs: null }, template: 't', hash: 'h' });

test('an upload URL works for an hour', () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const links = new UploadLinks();
  const secret = links.issue(linkOf('a'));
  vi.advanceTimersByTime(3_599_000);
  expect(links.present(secret).hash).toBe('h');
  vi.advanceTimersByTime(1000);
  expect(() => links.present(secret)).toThrow('has expired');
});

test('a project that asks for too many loses only its own oldest', () => {
  const links = new UploadLinks();
  const other = links.issue(linkOf('b'));
  const own = Array.from({ length: 4001 }, () => links.issue(linkOf('a')));
  expect(() => links.present(own[0])).toThrow('has expired');
  expect([own[1], other].map((secret) => links.present(secret).issuer.project)).toEqual(['a', 'b']);
});
