import { expect, test } from 'vitest';
import { terminalText } from './terminal-text.ts';

test.each([
  ['an escape sequence', '\x1b[2J', '\\u001b[2J'],
  ['a forged second line', 'a\r\nb', 'a\\u000d\\u000ab'],
  ['NUL and DEL', '\0\x7f', '\\u0000\\u007f'],
  ['an 8-bit control', '\x9b2J', '\\u009b2J'],
  ['a change of direction', 'a\u202eb\u2066\u061c', 'a\\u202eb\\u2066\\u061c'],
  ['a line or paragraph separator', '\u2028\u2029', '\\u2028\\u2029'],
])('%s becomes visible', (_, text, shown) => expect(terminalText(text)).toBe(shown));

test.each(['plain text', 'café', '日本語', 'שלום', '👩‍🔬', 'C:\\new'])('%s is unchanged', (text) =>
  expect(terminalText(text)).toBe(text),
);
