import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BuildLog, textOf } from './build-log.ts';

const KiB = 1024;
const heading = (number) => ({ number, total: 9, label: 'RUN x', cached: false });
const outputOf = (log) => log.entries.filter(({ type }) => type === 'output').map(textOf);

function logOf(chunks, maxBytes = 1024 * KiB) {
  const log = new BuildLog(maxBytes);
  log.step(heading(1));
  for (const chunk of chunks) log.output('data', Buffer.from(chunk));
  log.flush();
  return log;
}

test('lines come out whole, however the bytes were cut', () => {
  const line = fc.string({ unit: fc.constantFrom('a', ' ', '\t', 'é', '😀') });
  fc.assert(
    fc.property(fc.array(line), fc.constantFrom('\n', '\r\n'), fc.integer({ min: 1, max: 9 }), (lines, end, size) => {
      const bytes = Buffer.from(lines.map((text) => text + end).join(''));
      const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) =>
        bytes.subarray(at * size, (at + 1) * size),
      );
      expect(outputOf(logOf(chunks))).toEqual(lines);
    }),
  );
});

test('output cannot act on a terminal, and a last line needs no end', () => {
  const log = logOf(['\x1b[31mred\x1b[0m\x08\u202e\n10%\r20%\rdone']);
  expect(outputOf(log)).toEqual(['red\\u0008\\u202e', '10%', '20%', 'done']);
  expect(log.lastLines()).toEqual(outputOf(log));
});

test('a flood keeps its head and its tail, and the loss is stated', () => {
  const chunks = Array.from({ length: 2000 }, (_, at) => `line ${at}\n`.repeat(1000));
  const log = logOf([...chunks, 'END'], 64 * KiB);
  const texts = log.entries.map(textOf);
  expect([texts[1], texts.at(-2), texts.at(-1)]).toEqual(['line 0', 'line 1999', 'END']);
  expect(texts.filter((text) => text.includes('left out'))).toEqual([
    '18.01MiB of output is left out here: a log holds 64KiB (build.maxLog)',
  ]);
});

test('output never passes the limit, and a failure still has its last lines', () => {
  const chunk = fc.tuple(fc.constantFrom('\n', 'x', '\0', 'some words\n'), fc.integer({ min: 1, max: 20_000 }));
  fc.assert(
    fc.property(fc.array(fc.array(chunk, { maxLength: 4 }), { maxLength: 8 }), (steps) => {
      const log = new BuildLog(16 * KiB);
      for (const [index, chunks] of steps.entries()) {
        log.step(heading(index + 1));
        for (const [at, [text, times]] of chunks.entries())
          log.output(at % 2 ? 'stderr' : 'data', Buffer.from(text.repeat(times)));
        log.output('stderr', Buffer.from('\nthe reason\n'));
        expect(log.lastLines().at(-1)).toBe('the reason');
      }
      log.flush();
      expect(outputOf(log).reduce((sum, text) => sum + text.length + 64, 0)).toBeLessThanOrEqual(16 * KiB);
    }),
    { numRuns: 30 },
  );
});
