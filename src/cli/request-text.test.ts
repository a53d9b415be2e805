import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { requestRows } from './request-text.ts';

const FACTS = 5;

function rows(body, headers = [], columns = 80) {
  const request = { method: 'POST', url: 'https://a.test/', headers, bodyBase64: Buffer.from(body).toString('base64') };
  const facts = { id: 'a', sandbox: 's', project: 'p', policy: 'p', rule: 'r', digest: 'd', expiresAt: '2000-01-01' };
  return [...requestRows({ ...facts, request }, columns)].slice(FACTS);
}

test('controls, direction marks, invisible characters and look-alike line breaks are spelt out', () => {
  expect(rows('é\x1b[8m\r\u202e\u2028\u0085\u200b\u{e0041}\u3164\u00a0‹\n', [['A', '\xe9\t']])).toEqual([
    '  | POST https://a.test/',
    '  | A: ‹E9›‹09›',
    'The body, 31 bytes of text:',
    '  | é‹1B›[8m‹0D›‹202E›‹2028›‹85›‹200B›‹E0041›‹3164›‹A0›‹2039›',
    '  | ',
  ]);
});

test('a binary body is shown byte for byte', () => {
  expect(rows([0xff, 0x41, 0x1b]).slice(1)).toEqual([
    'The body, 3 bytes that are not text:',
    expect.stringMatching(/^ {2}\| 000000 {2}ff41 1b +\.A\.$/),
  ]);
});

test('a compressed body is shown unpacked, and also as it is sent, with what hides behind its end', () => {
  const text = rows(Buffer.concat([gzipSync('hello'), Buffer.from('\0smuggled')]), [['Content-Encoding', 'GZIP']]);
  expect(text.slice(2, 5)).toEqual([
    'The body, unpacked from gzip, 5 bytes of text:',
    '  | hello',
    'The body as it is sent, 34 bytes that are not text:',
  ]);
  expect(text.slice(5).reduce((all, row) => all + row.slice(53), '')).toContain('smuggled');
});

test.each([
  ['gzip', gzipSync(Buffer.alloc(9 * 2 ** 20))],
  ['gzip', 'damaged'],
  ['zstd', 'unknown'],
])('a body in %s that cannot be unpacked is said to be so', (encoding, body) => {
  expect(rows(body, [['content-encoding', encoding]])[2]).toContain('cannot be unpacked');
});

test('any text is shown whole, in rows that fit and that all start with a mark', () => {
  const unit = fc.oneof(fc.constantFrom(...'\n\r ‹›\u0301中'), fc.string({ unit: 'binary', maxLength: 3 }));
  const text = fc.string({ unit, minLength: 1, size: 'medium' }).filter((body) => /^[^\0]+$/.test(body));
  fc.assert(
    fc.property(text, fc.integer({ min: 40, max: 100 }), (body, columns) => {
      const shown = rows(body, [], columns).slice(2);
      for (const row of shown) {
        expect(row).toMatch(/^ {2}[|+] \P{C}*$/u);
        expect([...row.replaceAll('中', '..')].length).toBeLessThanOrEqual(columns);
      }
      const joined = shown.map((row) => (row[2] === '|' ? '\n' : '') + row.slice(4)).join('');
      expect(joined.replace(/‹(\w+)›/g, (_, hex) => String.fromCodePoint(Number(`0x${hex}`)))).toBe(`\n${body}`);
    }),
  );
});
