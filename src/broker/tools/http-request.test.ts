import fc from 'fast-check';
import { expect, test } from 'vitest';
import { httpToolSchema } from '../../config/http-tool.ts';
import { requestOf } from './http-request.ts';

const toolOf = (tool, ...names) => {
  const schema = { properties: Object.fromEntries(names.map((name) => [name, {}])), required: names.slice(0, 1) };
  return httpToolSchema.parse({ description: 'd', schema, ...tool });
};
const pieces = [
  '.',
  '..',
  '/',
  '\\',
  '%2e',
  '%',
  '?',
  '#',
  '&',
  '=',
  '@',
  ';',
  '\r\n',
  '"',
  '{b}',
  '$&',
  'a',
  'é',
  ' ',
];
const awkward = fc.string({ unit: fc.constantFrom(...pieces), maxLength: 4 });

test('an argument in a path is one whole segment, or is refused', () => {
  const tool = toolOf({ url: 'https://api.test/items/{a}/notes' }, 'a');
  let sent = 0;
  const holds = (a) => {
    let url;
    try {
      url = new URL(requestOf(tool, { a }).url);
    } catch (error) {
      expect(error.code).toBe('invalid_argument');
      return;
    }
    sent++;
    expect([url.origin, url.search, url.hash]).toEqual(['https://api.test', '', '']);
    expect(decodeURIComponent(url.pathname).split(/[/\\]/)).toEqual(['', 'items', a, 'notes']);
  };
  fc.assert(fc.property(awkward, holds), { numRuns: 1000 });
  expect(sent).toBeGreaterThan(100);
});

test('an argument in a query or a body arrives as it is, and adds nothing', () => {
  const body = { fixed: 1, title: 'Re: {a}', inner: ['{b}'] };
  const tool = toolOf({ method: 'POST', url: 'https://api.test/?scope=public&q={a}', body }, 'a', 'b');
  fc.assert(
    fc.property(awkward, awkward, (a, b) => {
      const request = requestOf(tool, { a, b: { b } });
      expect(String([...new URL(request.url).searchParams])).toBe(`scope,public,q,${a}`);
      expect(JSON.parse(request.body)).toEqual({ fixed: 1, title: `Re: ${a}`, inner: [{ b }] });
    }),
  );
});

test('arguments with no place go in the query, or the body, and those not given are left out', () => {
  const given = { tags: ['x', 'y'], n: 2 };
  const get = toolOf({ url: 'https://api.test/', headers: { 'X-Page': '{page}' } }, 'tags', 'n', 'page', 'more');
  expect(requestOf(get, given)).toEqual({ method: 'GET', url: 'https://api.test/?tags=x&tags=y&n=2', headers: {} });
  const put = toolOf({ method: 'put', url: 'https://api.test/' }, 'tags', 'n', 'more');
  expect(requestOf(put, given).body).toBe(JSON.stringify(given));
});

test.each([
  [{ a: 'x\r\nHost: other' }, 'one line of ASCII'],
  [{ a: { b: 1 } }, 'must be text'],
  [{ a: 'x'.repeat(20_000) }, 'over 16KiB'],
])('a header refuses bad input %#', (given, problem) => {
  expect(() => requestOf(toolOf({ url: 'https://api.test/', headers: { 'X-A': '{a}' } }, 'a'), given)).toThrow(problem);
});
