import { readdirSync, readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { closedLog, event } from '../../test/support/audit-log.ts';
import { scrub } from '../store/scrub.ts';
import { Eraser } from './erasure.ts';
import { signedLines } from './export.ts';
import { queryAudit } from './query.ts';
import { pruneStep } from './retention.ts';

const logOf = (sandbox, project = 'acme') => ({ project, sandbox });
const erasing = (log, audit, ...logs) =>
  new Eraser(log.store, audit, () => log.sink).erase(logs, 'admin', 'of a test', 0);
const erase = (log, ...logs) => log.session((audit) => erasing(log, audit, ...logs));
const isOnDisk = ({ directory }, text) =>
  readdirSync(directory).some(
    (name) => /\.db(-wal)?$/.test(name) && readFileSync(`${directory}/${name}`).includes(text),
  );

/** Entries 1 to 3 are of s1, 4 and 5 of s2, and 6 of s1 in no project. 7 erases s1's, and 8 is of s1 again. */
async function erasedLog() {
  const log = await closedLog(3);
  await log.append(2, { sandbox: 's2' });
  await log.append(1, { project: undefined });
  expect(await erase(log, logOf('s1'), logOf('s2', 'other'))).toMatchObject([{ sandbox: 's1', entries: 3 }]);
  await log.append(1);
  return log;
}

test("an erasure takes one sandbox's payloads, is on record, and leaves a log and exports that verify", async () => {
  const log = await erasedLog();
  expect(await log.messages()).toEqual([
    ...Array(3).fill('(erased: see entry 7)'),
    ...['0', '1', '0'],
    "Erasing the sandbox's log up to entry 3 because of a test",
    '0',
  ]);
  const whole = { ok: true, entries: 8, erased: 3 };
  expect([await log.verify(), await log.verifyFile(await log.export())]).toMatchObject([whole, whole]);
  expect(await log.verifyFile(await log.export({ type: 'command' }))).toMatchObject({ ok: true, entries: 7 });
  expect(await queryAudit(log.store, { text: '7', type: 'command', limit: 9 })).toEqual([]);
});

test('erasing again takes only what has come since, and never an erasure', async () => {
  const log = await erasedLog();
  expect([await erase(log, logOf('s1')), await erase(log, logOf('s1'))]).toMatchObject([[{ entries: 1 }], []]);
  expect((await log.messages()).slice(6, 8)).toEqual([expect.stringContaining('Erasing'), '(erased: see entry 9)']);
  expect(await log.verify()).toMatchObject({ ok: true, entries: 9, erased: 4 });
});

describe('a payload that no erasure accounts for is found, in the log and in any export, and after a later erasure', () => {
  const blank = (seq, by) => `update audit_payloads set salt = '', payload = '${by}' where seq = ${seq}`;
  test.each([
    ["in the name of another sandbox's erasure", blank(4, 7), 'entry 4 is missing'],
    ["in the name of another project's erasure", blank(6, 7), 'entry 6 is missing'],
    ['in the name of an earlier erasure', blank(8, 7), 'entry 8 is missing'],
    ['in the name of what is no erasure', blank(4, 5), 'entry 4 is missing'],
    ['in the name of an entry that is yet to come', blank(8, 500), 'entry 8 is missing'],
    ["the erasure's own", blank(7, 9), 'entry 7 is missing'],
    ['an erased one that is deleted outright', 'delete from audit_payloads where seq = 2', 'entry 2 is missing'],
    ['one that was changed', `update audit_payloads set payload = '{}' where seq = 8`, 'entry 8 has been changed'],
    [
      'with an entry made to look like an erasure',
      [blank(4, 5), "update audit_entries set type = 'audit.erase' where seq = 5"],
      'Entry 5 has been changed',
    ],
  ])('%s', async (_, statements, problem) => {
    const log = await erasedLog();
    await log.execute(...[statements].flat());
    const broken = { ok: false, problem: expect.stringContaining(problem) };
    expect(await log.verify()).toMatchObject(broken);
    await erase(log, logOf('s1'));
    expect(await log.verify()).toMatchObject(broken);
    for (const selection of [{}, { sandbox: 'none' }])
      expect(await log.verifyFile(await log.export(selection))).toMatchObject(broken);
  });
});

test("a sink's batch verifies before the one that holds the erasure has come, and with it", async () => {
  const log = await closedLog(3);
  const { head } = await log.verify();
  await erase(log, logOf('s1'));
  const batches = await log.session(async (audit) => {
    const batch = async (from, to, start) => {
      let text = '';
      for await (const more of signedLines(log.store, audit, from, to, start)) text += more;
      return text;
    };
    const first = await batch(await audit.checkpoints.anchor(), head, {});
    return [first, first, await batch(head, audit.head, { continues: true })];
  });
  for (const count of [1, 2, 3])
    expect(await log.verifyFile(batches.slice(0, count).join(''))).toMatchObject({ ok: true, erased: 3 });
});

test('nothing is erased that the sink has not taken', async () => {
  const log = await closedLog(3);
  log.sink = { url: { sensitive: 'https://sink.example/' } };
  await expect(erase(log, logOf('s1'))).rejects.toThrow('before the audit sink has taken them');
  expect(await log.messages()).toEqual(['0', '1', '2']);
});

test('nothing is erased if that cannot be recorded, and what was recorded is finished at the next start', async () => {
  const log = await closedLog(3);
  for (const step of ['insert', 'update']) {
    await log.execute(
      `create trigger full before ${step} on audit_payloads begin select raise(fail, 'disk full'); end`,
    );
    await expect(erase(log, logOf('s1'))).rejects.toThrow('disk full');
    await log.execute('drop trigger full');
    expect((await log.messages()).slice(0, 3)).toEqual(['0', '1', '2']);
  }
  await log.session((audit) => new Eraser(log.store, audit, () => undefined).recover());
  expect(await log.verify()).toMatchObject({ ok: true, entries: 4, erased: 3 });
});

test('the count of a flood does not bring its text back', async () => {
  const log = await closedLog(0);
  await log.session(async (audit) => {
    for (let sent = 0; sent < 9; sent++) await audit.recordRepeatable(event('hush'), '', 1);
    await erasing(log, audit, logOf('s1'));
  });
  expect((await log.messages()).join()).not.toContain('hush');
});

test('a log that is pruned between its erased entries and their erasure verifies', async () => {
  const log = await closedLog(1500);
  await erase(log, logOf('s1'));
  await log.session(({ checkpoints }) => pruneStep(log.store, checkpoints, { retentionMs: 0 }));
  expect(await log.verify()).toMatchObject({ ok: true, after: 1000, erased: 500 });
});

const lengths = (seed) =>
  fc.sample(fc.tuple(fc.nat(29), fc.oneof(fc.nat(60), fc.nat(900), fc.nat(90), fc.nat(5000))), { seed, numRuns: 1500 });
const marked = (owner, length) => `<hush ${owner}>${'x'.repeat(length)}<hush ${owner}>`;

test("erased text is in none of the database's files, however the logs of sandboxes are interleaved", async () => {
  const log = await closedLog(0);
  await log.session(async (audit) => {
    await Promise.all(lengths(1).map(([n, length]) => audit.record(event(marked(n, length), { sandbox: `s${n}` }))));
    for (let n = 0; n < 30; n++) {
      expect(isOnDisk(log, `<hush ${n}>`)).toBe(true);
      await erasing(log, audit, logOf(`s${n}`));
      await scrub(log.store);
      expect(isOnDisk(log, `<hush ${n}>`)).toBe(false);
    }
  });
});

test('nor are the deleted rows of a table that is scrubbed, whose other rows stay', async () => {
  const log = await closedLog(0);
  const { db } = log.store;
  const rows = lengths(2).map(([n, length], id) => ({
    id: `${id}`,
    project: `${n}`,
    deadline_at: id,
    record: marked(n, length),
  }));
  await log.store.insertAll(rows.map((row) => ({ table: 'sandboxes', row })));
  for (let n = 0; n < 20; n++) {
    await db.deleteFrom('sandboxes').where('project', '=', `${n}`).execute();
    await scrub(log.store, ['sandboxes']);
    expect(isOnDisk(log, `<hush ${n}>`)).toBe(false);
  }
  expect(await db.selectFrom('sandboxes').selectAll().execute()).toEqual(rows.filter(({ project }) => project >= 20));
});
