import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { StockadeError } from '../core/errors.ts';
import { expand, expandStep, quote } from './expand.ts';

const VARIABLES = { A: 'one', EMPTY: '', P: '/usr/lib/x.tar.gz', STAR: 'a*b', TRICK: '$A "q"' };
const over = (characters, maxLength = 8) => fc.string({ unit: fc.constantFrom(...characters), maxLength });

// In these cases # stands for the $ of a substitution in braces.
const braces = (word) => word.replaceAll('#{', () => '$'.concat('{'));

test.each([
  ['$A-#{A}s $NONE.', 'one-ones .'],
  [`'$A' "$A" \\$A "\\$A" "\\n" \\n`, '$A one $A $A \\n n'],
  ['5$ $ $', '5$ $ $'],
  ['$TRICK', '$A "q"'],
  ['$constructor#{__proto__:-x}', 'x'],
  ['#{NONE:-d} #{EMPTY:-d} #{A:-d} #{NONE-d} #{EMPTY-d}', 'd d one d '],
  ['#{NONE:+d},#{EMPTY:+d},#{A:+d},#{NONE+d},#{EMPTY+d}', ',,d,,d'],
  ['#{A:?no}#{EMPTY?no}', 'one'],
  ['#{NONE:-#{EMPTY:-"a }"$A}}', 'a }one'],
  ['#{P#*/} #{P##*/} #{P%.*} #{P%%.*}', 'usr/lib/x.tar.gz x.tar.gz /usr/lib/x.tar /usr/lib/x'],
  ['#{P/\\//_} #{P//\\//_} #{P/l?b/$A}', '_usr/lib/x.tar.gz _usr_lib_x.tar.gz /usr/one/x.tar.gz'],
  ['#{STAR#a\\*} #{STAR/\\*/}', 'b ab'],
])('%s expands to %s', (word, value) => {
  expect(expand(braces(word), VARIABLES)).toBe(value);
});

test.each([
  ['#{NONE:?set it}', 'NONE: set it'],
  ['#{EMPTY:?}', 'may not be empty'],
  ['#{A', 'is no substitution'],
  ['#{A:1:2}', 'is no substitution'],
  ['#{}', 'is no substitution'],
  ['#{A:-x', 'closing } is missing'],
  ['"a', 'closing " is missing'],
  ['#{A:-'.repeat(400), 'nested over 32 deep'],
  ['$BIG$BIG', 'longer than 128KiB'],
  ['#{BIG//a/$BIG}', 'expand to over'],
  ['#{BIG//*a*a*b/x}', 'too long to match'],
])('%s is refused', (word, message) => {
  expect(() => expand(braces(word), { ...VARIABLES, BIG: 'a'.repeat(100_000) })).toThrow(message);
});

test('with the other escape character, a backslash is ordinary', () => {
  expect(expand('c:\\$A`$A', VARIABLES, '`')).toBe('c:\\one$A');
});

test('a heredoc keeps its quotes, and commands are left to their shell', () => {
  const from = { type: 'text', name: 'f', text: `it's "$A" \\$A\n`, expands: true };
  expect(expandStep({ type: 'copy', from, destination: '/$A' }, VARIABLES)).toMatchObject({
    from: { text: `it's "one" $A\n` },
    destination: '/one',
  });
  expect(expandStep({ type: 'run', command: 'echo $A' }, VARIABLES).command).toBe('echo $A');
});

test('quoted text comes back as it was', () => {
  fc.assert(
    fc.property(over(`a$A{}'"\\\`\n é`, 20), fc.constantFrom('\\', '`'), (text, escapeCharacter) => {
      expect(expand(quote(text), VARIABLES, escapeCharacter)).toBe(text);
    }),
  );
});

test('any word gives text or a refusal', () => {
  fc.assert(
    fc.property(over(`A$$\${{}}:-+?#%/*'"\\`, 14), (word) => {
      try {
        expect(expand(word, VARIABLES)).toBeTypeOf('string');
      } catch (error) {
        expect(error).toBeInstanceOf(StockadeError);
      }
    }),
    { numRuns: 3000 },
  );
});

test('patterns cut and replace as they do in bash', () => {
  const modifier = fc.constantFrom('#', '##', '%', '%%', '/', '//');
  const pattern = over('ab.*?', 4).filter(Boolean);
  const cases = fc
    .sample(fc.tuple(over('ab.').filter(Boolean), modifier, pattern), 1500)
    .map(([value, how, what]) => ({ value, word: braces(`#{V${how}${what}${how[0] === '/' ? '/X' : ''}}`) }));
  const input = cases.map(({ value, word }) => `V=${value}; echo "${word}"`).join('\n');
  const theirs = execFileSync('bash', { input, encoding: 'utf8' }).split('\n');
  expect(cases.map(({ value, word }) => `${value} ${word} ${expand(word, { V: value })}`)).toEqual(
    cases.map(({ value, word }, index) => `${value} ${word} ${theirs[index]}`),
  );
});
