import { copyFileSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { closedLog, event, newKey, rewrite } from '../../test/support/audit-log.ts';
import { signCheckpoint } from './checkpoint.ts';
import { readHeadFile, writeHeadFile } from './head-file.ts';
import { queryAudit } from './query.ts';
import { loadSigningKey } from './signing-key.ts';
import { verifyAudit } from './verify.ts';

const readSavedHead = (path) => (({ seq, hash }) => ({ seq, hash }))(readHeadFile(path));
/** With the log's own key, unless another is given. */
const saveHead = (log, head, keys = log.keys) =>
  writeHeadFile(log.headPath, signCheckpoint(loadSigningKey(log.directory, keys), 'head', head), false);

const inBothTables = (statement) => ['audit_entries', 'audit_payloads'].map((table) => statement.replace('*', table));
const executing = (statements) => (log) => log.execute(...[statements].flat());

test.each([0, 1, 500, 1001])('a log of %d entries verifies, and goes on after it is reopened', async (count) => {
  const log = await closedLog(count);
  expect(await log.verify()).toEqual({ ok: true, entries: count, after: 0, head: readSavedHead(log.headPath) });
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
  saveHead(log, earlier);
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
    [
      'an entry before the first',
      executing(inBothTables('update * set seq = 0 where seq = 5')),
      'Entry 0 has been put before',
    ],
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
    [
      'a chain that was hashed again, and its head written into the head file',
      async (log) => {
        const { hash } = readSavedHead(log.headPath);
        writeFileSync(log.headPath, readFileSync(log.headPath, 'utf8').replace(hash, (await rewrite(log)).hash));
      },
      'The log ends at entry 5',
    ],
    [
      'a cut end, with a stored checkpoint for a head file',
      async (log) => {
        await log.append(2);
        await log.execute(...inBothTables('delete from * where seq > 5'));
        const marks = log.store.db.selectFrom('audit_checkpoints').select('line');
        writeFileSync(log.headPath, (await marks.where('seq', '=', 5).executeTakeFirst()).line);
      },
      'The log ends at entry 5',
    ],
    [
      'entries that were added while the server was stopped',
      async (log) => {
        copyFileSync(log.headPath, `${log.headPath}.kept`);
        await log.append(1);
        copyFileSync(`${log.headPath}.kept`, log.headPath);
      },
      'The log ends at entry 6',
    ],
    ['a missing head file', ({ headPath }) => rmSync(headPath), 'The log ends at entry 5'],
    ['a damaged head file', ({ headPath }) => writeFileSync(headPath, '{"seq":"5"}'), 'The log ends at entry 5'],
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
    saveHead(log, noted);
    await rewrite(log);
    await log.append(1);
    expect((await log.verify()).ok).toBe(false);
  });
});

test('a head that was noted elsewhere shows a rewrite by someone who has the key', async () => {
  const log = await closedLog(5);
  const noted = readSavedHead(log.headPath);
  saveHead(log, await rewrite(log));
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

test('the server makes its key once, for its own eyes', async () => {
  const log = await closedLog(1);
  const key = log.publicKey();
  await log.append(1);
  expect([readHeadFile(log.headPath).key, statSync(`${log.directory}/audit.key`).mode & 0o777]).toEqual([key, 0o600]);
});

test("a log that was rebuilt and signed with a key of the forger's own is not taken up", async () => {
  const log = await closedLog(5, newKey());
  saveHead(log, await rewrite(log), {});
  await expect(log.append(1)).rejects.toThrow('the log is forged');
});

test('a new key takes over at a start only if the operator names the old one', async () => {
  const log = await closedLog(2);
  const former = log.publicKey();
  log.keys = newKey();
  await expect(log.append(1)).rejects.toThrow(`formerKeys: [${former}]`);
  log.keys.formerKeys = [former];
  await log.append(1);
  log.keys.formerKeys = [];
  expect(await log.verify()).toMatchObject({ ok: true, entries: 4 });
  const [change] = await queryAudit(log.store, { type: 'audit.key', limit: 9 });
  expect(change.details).toEqual({ former, key: log.publicKey() });
});

test('an event after the close does not pass for tampering', async () => {
  const log = await closedLog(0);
  await log.session(async (audit) => {
    await audit.close();
    await audit.record(event('late'));
    copyFileSync(log.headPath, `${log.headPath}.kept`);
  });
  copyFileSync(`${log.headPath}.kept`, log.headPath);
  await log.append(1);
  expect(await log.verify()).toMatchObject({ ok: true, entries: 2 });
});

test('a subscriber that throws stops neither the log nor the others', async () => {
  const log = await closedLog(0);
  const seen = [];
  await log.session(async (audit) => {
    audit.subscribe(() => JSON.parse(''));
    audit.subscribe(({ message }, { seq }) => seen.push([seq, message]));
    for (const message of ['a', 'b']) await audit.record(event(message));
  });
  expect(seen).toEqual([
    [1, 'a'],
    [2, 'b'],
  ]);
});

test('a search finds rare entries in a long log, in both directions, and takes its text literally', async () => {
  const log = await closedLog(0);
  const rare = { 1: 'A 100%_"x!\\', 5001: 'a 100%_"X!\\', 5002: 'a 100 b"x!\\', 11000: 'a 100%_"x!\\ too' };
  await log.session((audit) =>
    Promise.all(Array.from({ length: 11_000 }, (_, n) => audit.record(event(rare[n + 1] ?? '')))),
  );
  const ids = async (filter) =>
    (await queryAudit(log.store, { text: 'a 100%_"x!\\', limit: 9, ...filter })).map(({ id }) => id);
  expect(await ids()).toEqual([1, 5001, 11_000]);
  expect(await ids({ newestFirst: true, sandbox: 's1' })).toEqual([11_000, 5001, 1]);
  expect(await ids({ after: 1, limit: 1 })).toEqual([5001]);
  expect([await ids({ floor: 5000 }), await ids({ floor: 7000, newestFirst: true })]).toEqual([
    [5001, 11_000],
    [11_000],
  ]);
  expect(await ids({ actor: 'other' })).toEqual([]);
});

test('a head file that goes while the server runs is reported', async () => {
  const log = await closedLog(1);
  await log.session(async (audit) => {
    rmSync(log.headPath);
    expect((await verifyAudit(log.store, audit, [])).problem).toContain('head file is missing');
  });
});
