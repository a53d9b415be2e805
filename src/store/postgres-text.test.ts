import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fromPostgresText, toPostgresText } from './postgres-text.ts';

const textOf = (...units) => fc.string({ unit: fc.constantFrom('\0', '\x01', '\x02', '0', '1', 'd', '😀', ...units) });
const compare = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));

test('any text survives UTF-8, with no NUL on the way', () =>
  fc.assert(
    fc.property(textOf('\ud83d', '\ude00', '0000'), (text) => {
      const sent = Buffer.from(toPostgresText(text));
      expect(sent.includes(0)).toBe(false);
      expect(fromPostgresText(String(sent))).toBe(text);
    }),
  ));

test('well-formed texts keep their order and their prefixes', () =>
  fc.assert(
    fc.property(textOf(), textOf(), (a, b) => {
      expect(compare(toPostgresText(a), toPostgresText(b))).toBe(compare(a, b));
      expect(toPostgresText(a + b)).toBe(toPostgresText(a) + toPostgresText(b));
    }),
  ));
