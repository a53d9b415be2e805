import fc from 'fast-check';
import { expect, test } from 'vitest';
import { confined, ourSecrets, withoutOurs } from './cookies.ts';
import { headersForGuest } from './headers.ts';

const pieces = [
  'a',
  '=',
  ';',
  ' ',
  '\t',
  'Domain',
  'dOmAiN=p.test',
  'stockade-preview',
  '__Host-',
  '__host-',
  'Path=/',
];
const cookieText = fc.array(fc.constantFrom(...pieces), { maxLength: 12 }).map((parts) => parts.join(''));

/** As RFC 6265bis has a browser read Set-Cookie, and send the cookie back. */
function asBrowser(setCookie) {
  const [[name, value], ...attributes] = setCookie
    .split(';')
    .map((part) => part.split(/=(.*)/s).map((text) => text.trim()));
  const sent = value === undefined ? name : name === '' ? value : `${name}=${value}`;
  return { sent, hasDomain: attributes.some(([key]) => key.toLowerCase() === 'domain') };
}

test("no Set-Cookie of a guest's names a domain, or comes back as ours", () => {
  fc.assert(
    fc.property(cookieText, (text) => {
      const { sent, hasDomain } = asBrowser(confined(text));
      expect([hasDomain, ourSecrets(sent)]).toEqual([false, []]);
    }),
    { numRuns: 3000 },
  );
});

test('whatever is read as our cookie is kept from the guest, and no other cookie is', () => {
  fc.assert(
    fc.property(cookieText, cookieText, (before, after) => {
      const header = `${before}; stockade-preview=SECRET; app=1;${after}`;
      expect(ourSecrets(header)).toContain('SECRET');
      expect(withoutOurs(header)).not.toContain('SECRET');
      expect(withoutOurs(header)).toContain('app=1');
    }),
  );
});

test('a header that Connection names goes no further', () => {
  const message = { headers: { connection: 'close, X-Hop' }, rawHeaders: ['X-Hop', '1', 'X-End', '2', 'x-end', '3'] };
  expect(headersForGuest(message, [])).toEqual(['X-End', '2', 'x-end', '3']);
});
