import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../../test/support/chunks.ts';
import { piecesOf } from '../../api/interpreter/event-stream.ts';
import { MiB } from '../../core/units.ts';
import { KernelLines } from './kernel-lines.ts';

const eventsOf = (text, held = { bytes: 0 }) => [...new KernelLines(held).push(Buffer.from(text))];
const lineOf = (event) => [...piecesOf(event)].join('');
const result = (formats) => `{"type":"result","main":true,"formats":${formats}}\n`;

test('any result reaches a client as one line of ASCII that means the same', () => {
  const tricky = fc.string({ unit: fc.constantFrom(...'"\\{}[],é😀\r\n\u2028') });
  const formats = fc.record({ text: tricky, json: fc.oneof(fc.jsonValue(), fc.array(tricky)) }, { requiredKeys: [] });
  fc.assert(
    fc.property(formats, cuts, (given, sizes) => {
      const held = { bytes: 0 };
      const lines = new KernelLines(held);
      const spaced = JSON.stringify(given, null, 1).replaceAll('\n', '\r');
      const events = chunked(Buffer.from(result(spaced)), sizes).flatMap((chunk) => [...lines.push(chunk)]);
      const line = events.map(lineOf).join('');
      expect(line).toMatch(/^[ -~]+\n$/);
      expect(JSON.parse(line)).toEqual({ type: 'result', is_main_result: true, ...JSON.parse(spaced) });
      expect(held.bytes).toBe(0);
    }),
  );
});

test('a whole number keeps all its digits', () => {
  expect(lineOf(eventsOf(result('{"json":[9007199254740993,1.0]}'))[0])).toContain('[9007199254740993,1.0]');
});

test.each([
  ['a format that would change its type', result('{"type":"error"}'), 'is no result'],
  ['a format of the wrong kind', result('{"png":1}'), 'is no result'],
  [
    'an object that a later key hides',
    '{"type":"result","main":{"type":1},"main":true,"formats":{}}\n',
    'is no result',
  ],
  ['a string with no end', '{"type":"stdout","text":"\\"}\n', 'is no result'],
  ['deep nesting', result(`{"json":${'['.repeat(1e5)}${']'.repeat(1e5)}}`), 'nested more than 100 deep'],
  ['very many values', result(`{"json":[${'[],'.repeat(1e6)}0]}`), 'more than 1,000,000 values'],
  ['a huge text', result(`{"text":"${'x'.repeat(16 * MiB)}"}`), 'larger than 16MiB'],
])('a line with %s costs only itself', (_, line, why) => {
  expect(eventsOf(line + result('{}'))).toMatchObject([{ value: expect.stringContaining(why) }, { type: 'result' }]);
});

test("a sandbox's unfinished lines share one budget", () => {
  const held = { bytes: 0 };
  const start = Buffer.alloc(15 * MiB, 'x');
  const readers = Array.from({ length: 5 }, () => new KernelLines(held));
  expect(readers.map((lines) => [...lines.push(start)].length)).toEqual([0, 0, 0, 0, 1]);
  for (const lines of readers) lines.release();
  expect(held.bytes).toBe(0);
});
