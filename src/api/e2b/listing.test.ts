import { once } from 'node:events';
import { createServer } from 'node:http';
import { Sandbox } from 'e2b';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { Roster } from '../../sandboxes/roster.ts';
import { listQuery, matching, pageOf, parseMetadataFilter } from './listing.ts';

const sandbox = (id, startedAtMs, rest) => ({
  record: { id, startedAtMs, project: 'p', template: 'base', metadata: {}, ...rest },
});
const idsOf = (sandboxes) => sandboxes.map(({ record }) => record.id);

function rosterOf(sandboxes) {
  const roster = new Roster();
  for (const one of sandboxes) roster.add(one);
  return roster;
}

test('a filter is read as the SDK encodes it, with any keys and values', async () => {
  let received = {};
  const server = createServer((request, response) => {
    received = Object.fromEntries(new URL(request.url, 'http://localhost').searchParams);
    response.end('[]');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const options = { apiUrl: `http://127.0.0.1:${server.address().port}`, domain: 'localhost', apiKey: 'e2b_00' };
  const text = fc.string({ unit: fc.constantFrom(...'a =&+%,#é😀\n', '%20', '%2541') });
  await fc.assert(
    fc.asyncProperty(fc.dictionary(text, text, { maxKeys: 3 }), fc.nat(), async (metadata, startedAfter) => {
      const query = { metadata, startedAfter: new Date(startedAfter), state: ['running', 'paused'] };
      await Sandbox.list({ ...options, query }).nextItems();
      const parsed = listQuery.parse(received);
      expect(parsed).toMatchObject({ startedAfter, state: query.state });
      expect(parseMetadataFilter(parsed.metadata ?? '')).toEqual(Object.entries(metadata));
    }),
    { numRuns: 40 },
  );
});

test('a client that encodes one time fewer is understood', () => {
  expect(parseMetadataFilter('done=100%25&a+b=c')).toEqual([
    ['done', '100%'],
    ['a b', 'c'],
  ]);
});

test.each(['owner', 'a=1&b', '&'])('the filter %j is refused, and does not match everything', (filter) => {
  expect(() => parseMetadataFilter(filter)).toThrow('pairs of key=value');
});

test.each([
  [{}, 'c b a'],
  [{ order: 'asc' }, 'a b c'],
  [{ metadata: 'team=x' }, 'b a'],
  [{ metadata: 'team=x&job=' }, 'b'],
  [{ metadata: 'team=x&team=y' }, ''],
  [{ template: 'other' }, 'c'],
  [{ startedAfter: '1970-01-01T01:00:02.000000+01:00' }, 'c b'],
  [{ state: 'paused' }, ''],
  [{ state: 'paused,running' }, 'c b a'],
])('the query %j finds %j', (query, found) => {
  const all = [
    sandbox('b', 2000, { metadata: { team: 'x', job: '' } }),
    sandbox('c', 10_000, { template: 'other' }),
    sandbox('a', 999, { metadata: { team: 'x' } }),
  ];
  expect(idsOf(matching(rosterOf(all), 'p', listQuery.parse(query))).join(' ')).toBe(found);
});

test.each([
  ['limit', ['0', '101', '1.5', 'ten', '']],
  ['state', ['asleep', 'running,']],
  ['order', ['up']],
  ['nextToken', ['abc']],
  ['startedAfter', ['yesterday', '1', '01/02/2024', '2024-01-02T03:04:05']],
])('%s cannot be any of %j', (name, values) => {
  expect(values.filter((value) => listQuery.safeParse({ [name]: value }).success)).toEqual([]);
});

test('paging gives each sandbox once, though some started together and those already seen are killed', () => {
  const starts = fc.array(fc.constantFrom(9, 10, 1_800_000_000_000), { minLength: 1, maxLength: 20 });
  fc.assert(
    fc.property(starts, fc.constantFrom('asc', 'desc'), fc.nat(4), fc.boolean(), (times, order, extra, kills) => {
      const limit = extra + 1;
      let alive = times.map((time, index) => sandbox(`s${index}`, time));
      const expected = idsOf(matching(rosterOf(alive), 'p', listQuery.parse({ order })));
      let after = {};
      for (let at = 0; at < expected.length; at += limit) {
        const query = listQuery.parse({ order, limit, ...after });
        const { page, nextToken } = pageOf(rosterOf(alive), 'p', query);
        expect(idsOf(page)).toEqual(expected.slice(at, at + limit));
        if (kills) alive = alive.filter((candidate) => !page.includes(candidate));
        after = { nextToken };
      }
      expect(after.nextToken).toBeUndefined();
    }),
  );
});
