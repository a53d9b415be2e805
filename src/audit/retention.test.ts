import { expect, onTestFinished, test, vi } from 'vitest';
import { closedLog, event, newKey } from '../../test/support/audit-log.ts';
import { until } from '../../test/support/server.ts';
import { pruneStep } from './retention.ts';

const DAY_MS = 86_400_000;

/** Entries 1 to 2500 and, of another sandbox, 2501 to 2510 are a month old. 2511 to 2515 are new. */
async function agedLog() {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() - 30 * DAY_MS });
  onTestFinished(() => vi.useRealTimers());
  const log = await closedLog(2500);
  await log.append(10, { sandbox: 's2' });
  vi.useRealTimers();
  await log.append(5);
  /** Gives where the log began after each step. */
  log.prune = (settings = { retentionMs: 7 * DAY_MS }) =>
    log.session(async ({ checkpoints }) => {
      const steps = [];
      while (await pruneStep(log.store, checkpoints, settings)) steps.push((await checkpoints.anchor()).seq);
      return steps;
    });
  return log;
}

test('old entries go in small steps, and the log and its exports still verify', async () => {
  const log = await agedLog();
  const { head: early } = await log.verifyFile(await log.export());
  expect([await log.prune({}), await log.prune({ retentionMs: 31 * DAY_MS })]).toEqual([[], []]);
  expect(await log.prune()).toEqual([1000, 2000, 2500, 2510]);
  const whole = { ok: true, after: 2510, entries: 5 };
  expect([await log.verify(early), await log.verifyFile(await log.export())]).toMatchObject([whole, whole]);
  expect(await log.store.db.selectFrom('audit_payloads').select('seq').execute()).toHaveLength(5);
  await expect(log.verify({ seq: 7, hash: '' })).rejects.toThrow('cannot be checked');
});

test('a log that was pruned to nothing goes on', async () => {
  const log = await agedLog();
  expect((await log.prune({ retentionMs: 0 })).at(-1)).toBe(2515);
  await log.append(1);
  expect(await log.verify()).toMatchObject({ ok: true, entries: 1 });
  expect(log.warn).not.toHaveBeenCalled();
});

test.each([
  ['no new anchor', []],
  ['the anchor moved', [`update audit_checkpoints set seq = 2515, line = replace(line, '"seq":2510', '"seq":2515')`]],
  [
    'a mark for an anchor',
    ["delete from audit_checkpoints where kind = 'anchor'", "update audit_checkpoints set kind = 'anchor'"],
  ],
])('a cut at the start with %s is found', async (_, statements) => {
  const log = await agedLog();
  await log.prune();
  await log.append(1);
  await log.execute('delete from audit_entries where seq <= 2515', ...statements);
  expect([(await log.verify()).ok, (await log.verifyFile(await log.export())).ok]).toEqual([false, false]);
});

test('backdating entries or marks does not get them pruned', async () => {
  const log = await agedLog();
  await log.execute(
    'update audit_entries set at = 1',
    `update audit_checkpoints set at = 1, line = replace(line, '"at":' || at, '"at":1') where seq > 2510`,
  );
  expect((await log.prune()).at(-1)).toBe(2510);
});

test("nothing goes from a live sandbox's first entry on, nor what a sink lacks, nor under a reader", async () => {
  const log = await agedLog();
  expect(await log.prune({ retentionMs: 0, sink: { url: { sensitive: 'https://sink.test' } } })).toEqual([]);
  await log.session(({ checkpoints }) =>
    checkpoints.reading(async () => expect(await pruneStep(log.store, checkpoints, { retentionMs: 0 })).toBe(false)),
  );
  await log.execute("insert into sandboxes values ('s2', 'acme', 0, '{}')");
  expect((await log.prune()).at(-1)).toBe(2500);
  await log.execute('delete from sandboxes');
  expect(await log.prune()).toEqual([2510]);
});

test('pruning goes on across a change of key', async () => {
  const log = await agedLog();
  await log.session(async (audit) => {
    await pruneStep(log.store, audit.checkpoints, { retentionMs: DAY_MS });
    log.keys = newKey();
    await audit.useKey(log.keys);
  });
  expect(await log.prune()).toEqual([2000, 2500, 2510]);
  expect(await log.verify()).toMatchObject({ ok: true, entries: 6 });
});

test('an export since a time begins at the last mark before it', async () => {
  const log = await agedLog();
  const text = await log.export({ fromMs: Date.now() - DAY_MS });
  expect(await log.verifyFile(text)).toMatchObject({ ok: true, after: 2510, entries: 5 });
});

test('a quiet log gets a checkpoint within a minute, so that it too can be pruned', async () => {
  const log = await closedLog(0);
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => vi.useRealTimers());
  await log.session(async (audit) => {
    await audit.record(event('alone'));
    await audit.checkpoints.markIfOld(audit.head);
    expect(await audit.checkpoints.markAfter(0)).toBeUndefined();
    vi.advanceTimersByTime(60_000);
    expect(await until(() => audit.checkpoints.markAfter(0), 'the checkpoint')).toMatchObject(audit.head);
  });
});
