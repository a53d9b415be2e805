import fc from 'fast-check';
import { expect, test } from 'vitest';
import { StockadeError } from '../../core/errors.ts';
import { showRefusal } from './browser.ts';
import { linkPath } from './links.ts';

const ORIGIN = 'https://80-a.previews.test';

test("a link's path never leads to another origin", () => {
  const piece = fc.constantFrom(...'/ / / \\ . .. @ : ? # %2f https: other.test'.split(' '), '\t', '\n', '\r', ' ');
  const path = fc.array(piece, { maxLength: 6 }).map((pieces) => pieces.join(''));
  const staysHere = (text) => !linkPath.safeParse(text).success || new URL(text, ORIGIN).origin === ORIGIN;
  fc.assert(fc.property(path, staysHere), { numRuns: 5000 });
});

test("a refusal's message stays text", () => {
  let page;
  const response = { writeHead: () => ({ end: (text) => (page = text) }) };
  showRefusal(response, 502, new StockadeError('sandbox_gone', '<img src=x> "stockade <b>"'));
  expect(page).toMatch(/&lt;img src=x&gt; <code[^>]*>stockade &lt;b&gt;<\/code>/);
});
