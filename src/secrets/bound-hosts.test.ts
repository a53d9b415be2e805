import fc from 'fast-check';
import { expect, test } from 'vitest';
import { listsHost, parseBoundHost } from './bound-hosts.ts';

test.each([
  ['API.Example.com.', 'api.example.com', 443, true],
  ['example.com', 'api.example.com', 443, false],
  ['example.com', '*.example.com', undefined, false],
  ['*.example.com', 'a.b.example.com', 8443, true],
  ['*.example.com', 'example.com', 443, false],
  ['*.example.com', 'badexample.com', 443, false],
  ['*.example.com', 'a.example.com.evil.test', 443, false],
  ['*.example.com', '*.Example.com', undefined, true],
  ['*.example.com', '*.a.example.com', undefined, true],
  ['*.a.example.com', '*.example.com', undefined, false],
  ['*.example.com', '*', undefined, false],
  ['example.com:8443', 'example.com', 8443, true],
  ['example.com:8443', 'example.com', 443, false],
  ['example.com:8443', 'example.com', undefined, true],
  ['192.0.2.1', '192.0.2.1', 443, true],
  ['2001:db8::1', '2001:db8::1', 443, true],
  ['[2001:db8::1]:443', '2001:db8::1', 80, false],
])('%s and %s, port %s: %s', (entry, wanted, port, expected) => {
  expect(listsHost([parseBoundHost(entry).host], wanted, port)).toBe(expected);
});

test.each([
  '',
  '*',
  '*.com',
  '*.github.io',
  'a.*.test',
  '*.192.0.2.1',
  'https://a.test',
  'a.test/x',
  'a.test:0',
  '10.0.0.0/8',
  'a b',
])('%j is no host for a secret', (entry) => expect(parseBoundHost(entry)).toHaveProperty('problem'));

test('whatever is accepted reads back as itself', () => {
  const unit = fc.constantFrom('a', 'B', 'a.test', '.', '*.', ':', '1', '::', '[', ']', '-');
  const property = fc.property(fc.string({ unit, maxLength: 6 }), (text) => {
    const { host } = parseBoundHost(text);
    if (host) expect(parseBoundHost(host)).toEqual({ host });
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
