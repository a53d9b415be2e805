import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { closedLog, event } from '../../test/support/audit-log.ts';
import { queryAudit } from './query.ts';
import { AuditSearch } from './search.ts';
import { Sketch } from './sketch.ts';

const RARE = ['Needle "quoted"', 'naïve 😀 café', '100%_sure', 'a\nb\\c'];

const entry = (n) =>
  event(n % 700 === 0 ? `found ${RARE[(n / 700) % 4]}` : `step ${n}`, {
    type: n % 1500 === 7 ? 'network.deny' : 'command.start',
    project: n > 3000 ? 'late' : 'acme',
    actor: n === 99 ? 'seldom' : undefined,
  });

async function withSearch(use) {
  const log = await closedLog(0);
  await log.session(async (audit) => {
    await Promise.all(Array.from({ length: 3500 }, (_, n) => audit.record(entry(n))));
    const search = new AuditSearch(log.store, audit, log.warn);
    await use(search, log.store).finally(() => search.close());
  });
  expect(log.warn).not.toHaveBeenCalled();
}

test('a search finds just what reading the whole log does, in steps or at once', () =>
  withSearch(async (search, store) => {
    await search.sketched();
    const filters = fc.record(
      {
        text: fc.constantFrom(...RARE, 'NEEDLE', 'step 102', 'ep', 'nowhere'),
        type: fc.constantFrom('network', 'network.deny', 'command'),
        project: fc.constantFrom('acme', 'late'),
        actor: fc.constantFrom('seldom'),
        after: fc.constantFrom(1, 1023, 1024, 2049, 9999),
        newestFirst: fc.boolean(),
        limit: fc.constantFrom(1, 20),
      },
      { requiredKeys: ['limit'] },
    );
    const property = fc.asyncProperty(filters, fc.boolean(), async (whole, isNarrow) => {
      const filter = isNarrow ? whole : { ...whole, type: undefined, project: undefined, actor: undefined };
      const expected = await queryAudit(store, filter);
      expect((await search.find(filter)).records).toEqual(expected);
      const stepped = [];
      let { after } = filter;
      do {
        const { records, next } = await search.find({ ...filter, after, limit: filter.limit - stepped.length }, 0);
        stepped.push(...records);
        after = next;
      } while (after !== undefined && stepped.length < filter.limit);
      expect(stepped).toEqual(expected);
    });
    await fc.assert(property, { numRuns: 60 });
  }));

test('it reads only the spans that may match', () =>
  withSearch(async (search, store) => {
    await search.sketched();
    const queries = vi.spyOn(store.db, 'selectFrom');
    expect(await search.find({ text: 'nowhere', limit: 10 })).toEqual({ records: [] });
    // Where the log begins, twice, and its last span, which is not whole.
    expect(queries).toHaveBeenCalledTimes(3);
  }));

test('a sketch never rules out a text that its stretch has', () => {
  const text = fc.string({ unit: 'binary' });
  fc.assert(
    fc.property(text, text, text, (before, wanted, after) => {
      const stored = JSON.stringify(before + wanted.replace(/[a-z]/g, (letter) => letter.toUpperCase()) + after);
      const sketch = new Sketch({ text: stored, type: '', project: '', actor: '', fromMs: 5, untilMs: 9 });
      return Sketch.testFor({ text: wanted, fromMs: 9, untilMs: 5 })(sketch);
    }),
  );
});
