import fc from 'fast-check';
import { expect, test } from 'vitest';
import { chunked, cuts } from '../../test/support/chunks.ts';
import { TerminalFilter } from './terminal-filter.ts';

const ESC = '\x1b';

function shown(bytes, sizes = [Infinity]) {
  const filter = new TerminalFilter();
  return Buffer.concat(chunked(Buffer.from(bytes), sizes).map((chunk) => filter.push(chunk))).toString();
}

test.each([
  ['a write to the clipboard', `${ESC}]52;c;aGk=\x07`],
  ['a title', `${ESC}]0;title${ESC}\\`],
  ["screen's title", `${ESC}ktitle${ESC}\\`],
  ['a passage through tmux', `${ESC}Ptmux;${ESC}${ESC}]52;c;aGk=\x07${ESC}\\`],
  ['a picture', `${ESC}_Ga=T;AAAA${ESC}\\`],
  ['a private message', `${ESC}^x${ESC}\\${ESC}Xy${ESC}\\`],
  ['a string behind a doubled escape', `${ESC}${ESC}]0;title\x07`],
  ['a request for the answerback', '\x05'],
  ['an 8-bit control', '\u009d\u0090\u009b'],
  ['a switch away from UTF-8', `${ESC}%@`],
])('%s is removed, and the text around it stays', (_, sequence) => {
  for (const size of [1, Infinity]) expect(shown(`a${sequence}b`, [size])).toBe('ab');
});

test('a string that is never ended hides only the rest of its line', () => {
  expect(shown(`a${ESC}]0;title\nb`)).toBe('a\nb');
});

test('text, colours and cursor movement are unchanged, however they are cut', () => {
  const sequence = fc.constantFrom('[1;31m', '[38;2;1;2;3m', '[2J', '[?25l', '(B', '7', 'M').map((rest) => ESC + rest);
  const text = fc.oneof(fc.constantFrom(...'\r\n\t\x07\\]%P£\u00a0¿”'), fc.string({ unit: 'grapheme' }));
  fc.assert(
    fc.property(fc.string({ unit: fc.oneof(sequence, text) }), cuts, (output, sizes) => {
      expect(shown(output, sizes)).toBe(output);
    }),
  );
});

test('no bytes, however they are cut, can open a control string', () => {
  const byte = fc.constantFrom(...Buffer.from('\x1b\x1b\x1b]P_k^X%[\\a\0\x07\n\x18\x7f\xc2\xc2\x90\x9d\xa0', 'latin1'));
  fc.assert(
    fc.property(fc.array(byte, { size: 'medium' }), cuts, (bytes, sizes) => {
      const output = shown(bytes, sizes);
      expect(output).toBe(shown(bytes));
      expect(output).not.toMatch(/[\u0080-\u009f]/);
      // An escape is complete at once, so nothing that comes later, on any stream, can finish it.
      for (const sequence of output.split(ESC).slice(1)) expect(sequence).toMatch(/^(?![PX\]^_k%])[ -~]/);
    }),
    { numRuns: 500 },
  );
});
