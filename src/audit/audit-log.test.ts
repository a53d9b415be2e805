import { rmSync, writeFileSync } from 'node:fs';
import { sql } from 'kysely';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { openStore } from '../store/store.ts';
import { AuditLog } from './audit-log.ts';
import { EMPTY_CHAIN, hashEntry } from './chain.ts';
import { readSavedHead, saveHead } from './head-file.ts';
import { queryAudit } from './query.ts';
import { verifyAudit } from './verify.ts';

const event = (message) => ({ type: 'command.start', project: 'acme', sandbox: 's1', actor: 'key', message });

/** A log of `count` entries that has been closed. */
async function closedLog(count) {
  const directory = scratchDirectory();
  const store = await openStore(`${directory}/state.db`);
  onTestFinished(() => store.close());
  const log = {
    store,
    headPath: `${directory}/head`,
    warn: vi.fn(),
    verify: (...anchors) => verifyAudit(store, log.headPath, anchors),
    messages: async () => (await queryAudit(store, { limit: 2000 })).map(({ message }) => message),
    async execute(...statements) {
      for (const statement of statements) await sql.raw(statement).execute(store.db);
    },
    async session(use) {
      const audit = await AuditLog.open(store, log.headPath, log.warn);
      await use(audit).finally(() => audit.close());
    },
    append: (added) =>
      log.session((audit) => Promise.all(Array.from({ length: added }, (_, n) => audit.record(event(`${n}`))))),
  };
  await log.append(count);
  return log;
}

const inBothTables = (statement) => ['audit_entries', 'audit_payloads'].map((table) => statement.replace('*', table));
const executing = (statements) => (log) => log.execute(...[statements].flat());

/** What someone does who can write the database, and knows how the hashes are made. */
async function rewrite(log) {
  await log.execute("update audit_entries set actor = 'other' where seq = 2");
  let head = EMPTY_CHAIN;
  for (const row of await log.store.db.selectFrom('audit_entries').selectAll().orderBy('seq').execute()) {
    head = { seq: row.seq, hash: hashEntry(head.hash, row) };
    await log.execute(`update audit_entries set hash = '${head.hash}' where seq = ${row.seq}`);
  }
  return head;
}

test.each([0, 1, 500, 1001])('a log of %d entries verifies, and goes on after it is reopened', async (count) => {
  const log = await closedLog(count);
  expect(await log.verify()).toEqual({ ok: true, entries: count, head: readSavedHead(log.headPath) });
  await log.append(2);
  expect(await log.verify()).toMatchObject({ ok: true, entries: count + 2 });
  expect(log.warn).not.toHaveBeenCalled();
});

test('any text is kept exactly, in the order in which it was recorded', async () => {
  const log = await closedLog(0);
  const messages = ['', 'a\0b', '\ud800', '"\n\\', '👩‍🔬', "'); --"];
  await log.session((audit) => Promise.all(messages.map((message) => audit.record(event(message)))));
  expect([await log.messages(), (await log.verify()).ok]).toEqual([messages, true]);
});

test('a head file that lags behind, as after a crash, is no fault', async () => {
  const log = await closedLog(3);
  const earlier = readSavedHead(log.headPath);
  await log.append(2);
  saveHead(log.headPath, earlier);
  expect((await log.verify()).ok).toBe(true);
  await log.append(1);
  expect(await log.verify(earlier)).toMatchObject({ ok: true, entries: 6 });
});

describe('tampering is found, and is still found after more has been recorded', () => {
  test.each([
    ...['at', 'type', 'project', 'sandbox', 'actor', 'payload_hash', 'hash'].map((column) => [
      `a changed ${column}`,
      executing(`update audit_entries set ${column} = 7 where seq = 3`),
      'Entry 3 has been changed',
    ]),
    ...['payload = \'{"message":"ls"}\'', "salt = ''", "salt = salt || payload, payload = ''"].map((change) => [
      `a payload with ${change}`,
      executing(`update audit_payloads set ${change} where seq = 3`),
      'payload of entry 3 has been changed',
    ]),
    ['a lost payload', executing('delete from audit_payloads where seq = 3'), 'payload of entry 3 is missing'],
    ['a gap', executing(inBothTables('delete from * where seq = 3')), 'Entry 3 is missing'],
    ['a lost beginning', executing(inBothTables('delete from * where seq = 1')), 'Entry 1 is missing'],
    ['an entry before the first', executing(inBothTables('update * set seq = 0 where seq = 5')), 'the next one is 0'],
    ['another writer', executing("update audit_entries set writer = 'other' where seq = 3"), 'Entry 3 is missing'],
    [
      'a swap',
      executing(
        ['update * set seq = -seq where seq in (2, 3)', 'update * set seq = seq + 5 where seq < 0'].flatMap(
          inBothTables,
        ),
      ),
      'Entry 2 has been changed',
    ],
    ['a cut end', executing(inBothTables('delete from * where seq = 5')), 'ends at entry 4, but had reached 5'],
    ['an emptied log', executing(inBothTables('delete from *')), 'ends at entry 0'],
    ['a chain that was hashed again', rewrite, 'has been rewritten'],
    ['a missing head file', ({ headPath }) => rmSync(headPath), 'head file is missing'],
    ['a damaged head file', ({ headPath }) => writeFileSync(headPath, '{"seq":"5"}'), 'missing or damaged'],
  ])('%s', async (_, tamper, problem) => {
    const log = await closedLog(5);
    await tamper(log);
    expect(await log.verify()).toMatchObject({ ok: false, problem: expect.stringContaining(problem) });
    for (const added of [0, 3]) {
      await log.append(added);
      expect((await log.verify()).ok).toBe(false);
    }
  });

  test('a chain that was hashed again and made longer', async () => {
    const log = await closedLog(5);
    const noted = readSavedHead(log.headPath);
    await log.append(1);
    saveHead(log.headPath, noted);
    await rewrite(log);
    await log.append(1);
    expect((await log.verify()).ok).toBe(false);
  });
});

test('a head that was noted elsewhere shows a rewrite that also replaced the head file', async () => {
  const log = await closedLog(5);
  const noted = readSavedHead(log.headPath);
  saveHead(log.headPath, await rewrite(log));
  expect([(await log.verify()).ok, (await log.verify(noted)).ok]).toEqual([true, false]);
});

test('a write that fails is refused whole, and the chain goes on without it', async () => {
  const log = await closedLog(1);
  await log.session(async (audit) => {
    await log.execute("create trigger full before insert on audit_payloads begin select raise(fail, 'disk full'); end");
    audit.note(event('unnoted'));
    await expect(audit.record(event('refused'))).rejects.toMatchObject({
      code: 'unavailable',
      message: expect.stringContaining('disk full'),
    });
    await log.execute('drop trigger full');
    await audit.record(event('kept'));
  });
  expect([await log.messages(), (await log.verify()).ok]).toEqual([['0', 'kept'], true]);
  expect(log.warn).toHaveBeenCalledWith('"command.start" is missing from the audit log', expect.anything());
});

test('a durable record is in the head file when it is acknowledged', async () => {
  const log = await closedLog(0);
  await log.session(async (audit) => {
    await audit.recordDurably(event('key'));
    expect(readSavedHead(log.headPath).seq).toBe(1);
  });
});

test('a flood is counted, and the count is written by the time that the log is closed', async () => {
  const log = await closedLog(0);
  await log.session(async (audit) => {
    for (let sent = 0; sent < 1000; sent++) await audit.recordRepeatable(event('No'), '', 2);
  });
  expect([await log.messages(), (await log.verify()).ok]).toEqual([['No', 'No', '998 more like: No'], true]);
});
