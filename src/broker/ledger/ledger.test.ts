import { setImmediate as turn } from 'node:timers/promises';
import fc from 'fast-check';
import { sql } from 'kysely';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openLedger } from '../../../test/support/ledger.ts';
import { scratchDirectory } from '../../../test/support/scratch.ts';

const SMALL = { inputTokens: 10, outputTokens: 5 };
const spent = async ({ ledger }, id = 's') => (await ledger.spendOf('acme', id)).usd;
const stateOf = (promise) =>
  Promise.race([
    promise.then(() => 'resolved'),
    turn()
      .then(turn)
      .then(() => 'waiting'),
  ]);

function fakeTime(now, ...more) {
  vi.useFakeTimers({ now: new Date(now), toFake: ['Date', ...more] });
  onTestFinished(() => vi.useRealTimers());
}

test('a call costs what it reports, all of its reservation if it reports nothing, and nothing if it is cancelled', async () => {
  const { reserve, report } = await openLedger();
  const [whole, cut, refused] = await Promise.all([reserve(), reserve(), reserve()]);
  expect(whole.settle({ ...SMALL, cacheReadTokens: 4 })).toEqual({ usd: 0.02, tokens: 15 });
  expect(cut.settle(undefined)).toEqual({ usd: 0.3, tokens: 200 });
  refused.cancel();
  for (const again of [whole, cut, refused]) again.settle(undefined);
  expect(await report()).toMatchObject([
    { nano_usd: 320e6, calls: 2, estimated_calls: 1, input_tokens: 110, output_tokens: 105, cache_read_tokens: 4 },
  ]);
});

test('a cut call is charged the input that it had reported and all its output, unless its input could grow', async () => {
  const rates = { input: 1000, cacheRead: 100, output: 2000, reasoning: 3000 };
  const { reserve, report } = await openLedger({ prices: { 'p/m': { rates, tiers: [] } } });
  const begun = { inputTokens: 30, cacheReadTokens: 20, outputTokens: 0 };
  expect((await reserve()).settle(undefined, begun)).toEqual({ usd: 0.312, tokens: 130 });
  expect(await report()).toMatchObject([{ estimated_calls: 1, cache_read_tokens: 20, output_tokens: 100 }]);
  const whole = { usd: 0.4, tokens: 200 };
  expect((await reserve()).settle(undefined, { inputTokens: 0, outputTokens: 0 })).toEqual(whole);
  for (const extras of [{ rounds: 1 }, { unlimited: 'compaction' }])
    expect((await reserve({ extras })).settle(undefined, begun)).toEqual(whole);
});

test('what has no limit is refused under any budget, and what has no price under one in dollars', async () => {
  const free = { rates: { input: 0, output: 0 }, tiers: [] };
  const { reserve } = await openLedger({
    prices: { 'p/m': { ...free, rates: { input: 1, output: 1 } }, 'p/free': free },
  });
  const [unlimited, unpriced, usd, tokens] = [{ unlimited: 'it' }, { unpriced: 'it' }, { usd: 9 }, { tokens: 9000 }];
  await expect(reserve({ extras: unlimited, budget: usd })).rejects.toThrow('No request can limit it');
  await expect(reserve({ extras: unlimited, budget: tokens, model: 'free' })).rejects.toThrow('No request can limit');
  await expect(reserve({ extras: unpriced, budget: usd })).rejects.toThrow('No price covers it');
  await reserve({ extras: unpriced, budget: tokens });
  await reserve({ extras: { ...unlimited, ...unpriced } });
  await reserve({ extras: { ...unlimited, ...unpriced }, budget: usd, model: 'free' });
});

test.each([
  [
    { policyBudget: { usd: 0.5 }, budget: { usd: 9 } },
    {},
    /\$0.50, set by the policy "coder", has \$0.20 left.*cost \$0.30.*models.budget.usd/,
  ],
  [{ policyBudget: { usd: 9 }, budget: { usd: 0.5 } }, {}, /session's budget of \$0.50 has \$0.20 left.*larger budget/],
  [{ budget: { tokens: 399 } }, {}, /399 tokens has 199 tokens left/],
  [{}, { budgetUsd: 0.5 }, /"acme", \$0.50 a month, has \$0.20 left.*projects set acme --budget </],
  [{}, { budgetTokens: 300, budgetPeriod: 'total' }, /300 tokens in all, has 100 tokens left.*--budget-tokens/],
])('running out of %j %j names the budget, what is left and the fix', async (terms, project, message) => {
  const { reserve } = await openLedger({ project });
  (await reserve(terms)).settle(undefined);
  await expect(reserve(terms)).rejects.toMatchObject({ code: 'over_budget', message: expect.stringMatching(message) });
});

test('output is lowered to what is left, for each choice, and a request with no limit gets one only under a budget', async () => {
  const { reserve } = await openLedger();
  const granted = async (id, more) => (await reserve({ id, budget: { usd: 0.2 }, ...more })).maxOutputTokens;
  expect(await granted('a', { minOutputTokens: 1 })).toBe(50);
  expect(await granted('b', { minOutputTokens: 1, extras: { choices: 4 } })).toBe(12);
  await expect(granted('c', { minOutputTokens: 51 })).rejects.toThrow('could cost $0.202');
  expect(await granted('d', { maxOutputTokens: undefined })).toBe(50);
  expect(await granted('e', { maxOutputTokens: undefined, budget: { usd: 100 } })).toBe(16_384);
  expect(await granted('g', { maxOutputTokens: undefined, budget: { usd: 100 }, model: 'o3' })).toBe(32_768);
  expect(await granted('f', { maxOutputTokens: undefined, budget: undefined })).toBeUndefined();
});

test('what has no price or no bound is refused under the budget that needs one, with the lines to add', async () => {
  const { reserve } = await openLedger();
  const budget = { usd: 100 };
  await expect(reserve({ model: 'new', budget })).rejects.toThrow(
    'prices:\n  "p/new": { input: <dollars>, output: <dollars> }',
  );
  await expect(reserve({ budget, extras: { webSearches: 1 } })).rejects.toThrow('webSearches: <dollars>');
  await expect(reserve({ budget, extras: { audio: true } })).rejects.toThrow('inputAudio: <dollars>');
  await expect(reserve({ budget, maxInputTokens: Infinity })).rejects.toThrow('contextWindow: <tokens>');
  await expect(reserve({ maxOutputTokens: 1e15 })).rejects.toThrow('whole numbers up to');
  await expect(reserve({ model: 'm'.repeat(300) })).rejects.toThrow('at most 256');
  expect((await reserve({ model: 'new', budget: { tokens: 200 } })).settle(SMALL)).toEqual({ usd: 0, tokens: 15 });
});

test('input with no bound of its own is a context window for each round of tools, and a dearer tier is reserved', async () => {
  const { reserve } = await openLedger();
  const wanted = { model: 'gpt-4o', maxInputTokens: Infinity, maxOutputTokens: 0, budget: { usd: 5 } };
  const reservation = await reserve({ ...wanted, extras: { webSearches: 1, rounds: 1, serviceTier: 'priority' } });
  expect(reservation.settle(undefined)).toEqual({ usd: 1.098, tokens: 256_000 });
});

test('a call that is short only because of others waits for them, and then goes ahead or is refused', async () => {
  const { reserve } = await openLedger({ project: { budgetUsd: 0.5 } });
  const first = await reserve();
  const hangUp = new AbortController();
  const [gone, second, third] = [reserve({ signal: hangUp.signal }), reserve({ id: 'other' }), reserve()];
  expect(await stateOf(Promise.race([gone, second, third]))).toBe('waiting');
  hangUp.abort(new Error('hung up'));
  await expect(gone).rejects.toThrow('hung up');
  first.settle(SMALL);
  (await Promise.race([second, third])).settle(undefined);
  const outcomes = await Promise.allSettled([second, third]);
  expect(outcomes.map(({ reason }) => reason?.code).sort()).toEqual(['over_budget', undefined]);
});

test('a wait that goes on too long ends in an error that clients retry', async () => {
  fakeTime('2030-01-01', 'setInterval', 'clearInterval');
  const { reserve } = await openLedger({ project: { budgetUsd: 0.5 } });
  await reserve();
  const waiting = reserve();
  expect(await stateOf(waiting)).toBe('waiting');
  vi.advanceTimersByTime(121_000);
  await expect(waiting).rejects.toMatchObject({ code: 'exhausted' });
});

test.each([
  ['day', [0.3, 0, 0]],
  ['month', [0.3, 0.3, 0]],
  ['total', [0.3, 0.3, 0.3]],
])("a project's %s begins at midnight UTC, for this server and the next", async (budgetPeriod, expected) => {
  fakeTime('2030-01-30T23:59:59Z');
  const first = await openLedger({ project: { budgetPeriod } });
  (await first.reserve()).settle(undefined);
  await first.close();
  const next = await openLedger({ path: first.path, project: { budgetPeriod } });
  for (const { ledger } of [first, next]) {
    const seen = [];
    for (const now of ['2030-01-30T23:59:59.999Z', '2030-01-31', '2030-02-01']) {
      vi.setSystemTime(new Date(now));
      seen.push((await ledger.spendOfProject('acme')).usd);
    }
    expect(seen).toEqual(expected);
  }
});

test('a session that was idle for long is read back with its spend, and leaves no allowance', async () => {
  fakeTime('2030-01-01', 'setInterval', 'clearInterval');
  const { reserve, store, books } = await openLedger();
  (await reserve()).settle(undefined);
  vi.advanceTimersByTime(400_000);
  await books.flush();
  expect(await store.db.selectFrom('reservations').selectAll().execute()).toEqual([]);
  await expect(reserve({ budget: { usd: 0.5 } })).rejects.toThrow('$0.20 left');
});

test('after a kill an open reservation is charged once, and the allowance is not', async () => {
  const first = await openLedger();
  (await first.reserve()).settle(SMALL);
  await first.reserve();
  await first.books.flush();
  for (let starts = 0; starts < 2; starts++) expect(await spent(await openLedger({ path: first.path }))).toBe(0.32);
});

test('a host that restarts after a clean stop charges nothing more', async () => {
  const first = await openLedger();
  (await first.reserve()).settle(SMALL);
  await first.close();
  expect(await spent(await openLedger({ path: first.path, boot: 'second' }))).toBe(0.02);
});

test('calls go ahead of the disk only as far as a power cut would charge for', async () => {
  const first = await openLedger();
  const sync = vi.spyOn(first.store, 'sync');
  let finishSync;
  const stall = () => sync.mockImplementationOnce(() => new Promise((resolve) => (finishSync = resolve)));
  stall();
  const opening = first.reserve();
  expect(await stateOf(opening)).toBe('waiting');
  const onDisk = `${scratchDirectory()}/db`;
  await sql`vacuum into ${onDisk}`.execute(first.store.db);
  finishSync();
  (await opening).settle(undefined);

  stall();
  const states = [];
  for (let calls = 0; calls < 5; calls++) states.push(await stateOf(first.reserve()));
  expect(states).toEqual(['resolved', 'resolved', 'resolved', 'waiting', 'waiting']);
  finishSync();
  expect(await spent(await openLedger({ path: onDisk, boot: 'second' }))).toBe(1.2);
});

test('in a cluster no call goes ahead of the disk, and the next leader charges only the calls in flight', async () => {
  const first = await openLedger({ boot: null });
  (await first.reserve()).settle(SMALL);
  let finishSync;
  vi.spyOn(first.store, 'sync').mockImplementationOnce(() => new Promise((resolve) => (finishSync = resolve)));
  expect(await stateOf(first.reserve())).toBe('waiting');
  finishSync();
  expect(await spent(await openLedger({ path: first.path, boot: null }))).toBe(0.32);
});

test('in a cluster a reservation is stored only after the charges that made room for it', async () => {
  const first = await openLedger({ boot: null });
  const budget = { usd: 0.5 };
  const earlier = await first.reserve({ budget });
  const next = first.reserve({ budget });
  let finish;
  vi.spyOn(first.store.db, 'transaction').mockReturnValueOnce({
    execute: () => new Promise((done) => (finish = done)),
  });
  earlier.settle(SMALL);
  await stateOf(next);
  const afterCrash = await spent(await openLedger({ path: first.path, boot: null }));
  finish();
  await next;
  expect(afterCrash).toBe(0.3);
});

test('a call that goes ahead does so before its sync begins, and is synced all the same', async () => {
  const { reserve, store } = await openLedger();
  await reserve();
  const sync = vi.spyOn(store, 'sync');
  await reserve();
  expect(sync).not.toHaveBeenCalled();
  await vi.waitFor(() => expect(sync).toHaveBeenCalled());
});

test('with a failing database no call is admitted, and no charge is lost', async () => {
  const { reserve, store, books, report } = await openLedger({ project: { budgetUsd: 0.65 } });
  const open = await reserve();
  await sql`pragma query_only = on`.execute(store.db);
  await expect(reserve()).rejects.toThrow('readonly');
  open.settle(SMALL);
  await expect(books.flush()).rejects.toThrow('readonly');
  await sql`pragma query_only = off`.execute(store.db);
  await Promise.all([reserve(), reserve()]);
  expect(await report()).toMatchObject([{ nano_usd: 20e6, calls: 1 }]);
});

test('in any mix of calls at once, no budget is passed and the books hold what was used', async () => {
  const call = fc.record({
    id: fc.constantFrom('a', 'b', 'c'),
    maxInputTokens: fc.integer({ min: 1, max: 200 }),
    maxOutputTokens: fc.option(fc.nat(300), { nil: undefined }),
    minOutputTokens: fc.option(fc.constant(1), { nil: undefined }),
    share: fc.constantFrom(0.1, 0.5, 1, undefined),
    turns: fc.nat(4),
  });
  const calls = fc.array(call, { minLength: 10, maxLength: 40 });
  await fc.assert(
    fc.asyncProperty(calls, fc.nat(3000), fc.nat(3000), async (all, mills, tokens) => {
      const { reserve, report } = await openLedger({ project: { budgetUsd: mills / 1000 } });
      const used = { mills: 0, a: 0, b: 0, c: 0 };
      const make = async ({ share, turns, ...wanted }) => {
        const reservation = await reserve({ ...wanted, budget: { tokens } });
        for (let done = 0; done < turns; done++) await turn();
        const inputTokens = Math.ceil(wanted.maxInputTokens * (share ?? 1));
        const outputTokens = Math.ceil(reservation.maxOutputTokens * (share ?? 1));
        used.mills += inputTokens + 2 * outputTokens;
        used[wanted.id] += inputTokens + outputTokens;
        reservation.settle(share && { inputTokens, outputTokens });
      };
      await Promise.all(all.map((one) => make(one).catch(({ code }) => expect(code).toBe('over_budget'))));
      expect(used.mills).toBeLessThanOrEqual(mills);
      expect(Math.max(used.a, used.b, used.c)).toBeLessThanOrEqual(tokens);
      expect((await report())[0]?.nano_usd ?? 0).toBe(used.mills * 1e6);
    }),
    { numRuns: 25 },
  );
});
