import { isIP } from 'node:net';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatEndpoint, isAddress, parseEndpoint, parseHost, parseWrittenHost } from './hostname.ts';

test.each([
  ['API.Example.COM.', 'api.example.com'],
  ['_srv.3com', '_srv.3com'],
  ['[2001:DB8:0:0::1]', '2001:db8::1'],
  ['::ffff:127.0.0.1', '127.0.0.1'],
  ['0:0:0:0:0:FFFF:a9fe:a9fe', '169.254.169.254'],
  ['::127.0.0.1', '::7f00:1'],
])('%s is read as %s', (text, host) => expect(parseHost(text)).toBe(host));

test.each([
  ...['', '.', 'a..test', 'a.test..', ' a.test', 'a.test\n', 'a.test\0.b.test', 'a@b.test', 'a.test/', '*.a.test'],
  ...['a%2etest', 'a.test:80', '\u212aey.test', 'a。test', `${'a'.repeat(64)}.test`, `${'a.'.repeat(126)}test`],
  ...['0x7f.1', '0177.0.0.1', '127.1', '2130706433', '0x7f000001', '1.2.3.4.', '1.2.3.256', 'a.0x', '[1.2.3.4]'],
  ...['[a.test]', 'fe80::1%eth0', '[::1', '::1]', '::ffff:0177.0.0.1', '::1]/[', '1::2::3'],
])('%j is no host', (text) => expect(parseHost(text)).toBeUndefined());

test('a person may write a name in any script, but not an address', () => {
  expect(parseWrittenHost('Bücher.test')).toBe('xn--bcher-kva.test');
  for (const text of ['１２７.０.０.１', 'ü.test/x', 'ü.test#', 'a@ü.test'])
    expect(parseWrittenHost(text)).toBeUndefined();
});

const pieces = fc.constantFrom(...'a B 0 1 255 0x f ffff . . : :: [ ] % - _ @ / ß \u212a \n'.split(' '));
const hostLike = fc.oneof(
  fc.array(pieces, { maxLength: 8 }).map((parts) => parts.join('')),
  fc.ipV4Extended(),
  fc.ipV6(),
  fc.domain(),
);

test('a host has one spelling, which sockets and URLs read as we do', () => {
  fc.assert(
    fc.property(hostLike, (text) => {
      const host = parseHost(text);
      if (!host) return;
      expect(parseHost(host)).toBe(host);
      expect(isAddress(host)).toBe(isIP(host) !== 0);
      const endpoint = formatEndpoint({ host, port: 81 });
      expect(parseEndpoint(endpoint)).toEqual({ host, port: 81 });
      expect(new URL(`http://${endpoint}`).host).toBe(endpoint);
    }),
    { numRuns: 3000 },
  );
});
