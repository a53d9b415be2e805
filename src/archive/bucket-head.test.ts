import { afterAll, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { closedLog, event } from '../../test/support/audit-log.ts';
import { S3Mock, s3Error, s3StoreOf } from '../../test/support/s3.ts';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { signCheckpoint } from '../audit/checkpoint.ts';
import { clusterKeys } from '../audit/cluster-keys.ts';
import { verifyAudit } from '../audit/verify.ts';
import { openStore } from '../store/store.ts';
import { BucketHead } from './bucket-head.ts';

const s3 = await S3Mock.start();
afterAll(() => s3.close());
beforeEach(() => {
  s3.objects.clear();
  s3.interfere = () => undefined;
});

const HEAD = 'some/folder/head';
const [FIRST, SECOND] = ['1a', '2b'].map((digits) => ({ sensitive: digits.repeat(32) }));
const keysOf = (secrets) => clusterKeys({ audit: { formerKeys: [] }, secrets });

/** Gives a function that runs one leader's term, in which it records an event. */
async function newCluster(given) {
  const store = given ?? (await openStore(`${scratchDirectory()}/db`));
  if (!given) onTestFinished(() => store.close());
  async function term(act = () => {}, secrets = { masterKey: FIRST }) {
    const head = new BucketHead(s3StoreOf(s3), store, () => {});
    const audit = await AuditLog.open(store, head, () => {}, keysOf(secrets));
    await audit.recordDurably(event('one'));
    await act(audit, head);
    const verdict = await verifyAudit(store, audit, []);
    await audit.close();
    await head.close();
    return verdict;
  }
  return { store, term };
}

test("a deposed leader's last head raises no alarm, however late it lands", async () => {
  const { term } = await newCluster();
  await term();
  const late = s3.objects.get(HEAD);
  await term();
  s3.objects.set(HEAD, late);
  expect(await term()).toMatchObject({ ok: true, entries: 3 });
});

test.each([
  ['is rolled back', (store) => store.db.deleteFrom('audit_entries').where('seq', '>', 1).execute()],
  ['has lost its head', () => s3.objects.clear()],
])('a log that %s between two leaders stays broken', async (_, change) => {
  const { store, term } = await newCluster();
  await term();
  await term();
  await change(store);
  for (const _ of [1, 2]) expect((await term()).problem).toMatch(/Entry \d is missing/);
});

test('while the bucket fails, events are recorded, the head catches up later, and no new leader starts', async () => {
  const { term } = await newCluster();
  await term(async (audit, head) => {
    await head.written();
    s3.interfere = () => s3Error(403, 'AccessDenied');
    await audit.recordDurably(event('two'));
    await expect(term()).rejects.toThrow('it answered 403');
    s3.interfere = () => undefined;
    await vi.waitFor(() => expect(String(s3.objects.get(HEAD))).toContain('"seq":2'), 5000);
  });
});

test('the signing key follows the master key, and a change needs the previous one once', async () => {
  const { term } = await newCluster();
  expect(() => keysOf({})).toThrow('openssl rand -hex 32');
  await term();
  await expect(term(undefined, { masterKey: SECOND })).rejects.toThrow('The audit log was signed with');
  expect(await term(undefined, { masterKey: SECOND, previousMasterKey: FIRST })).toMatchObject({ ok: true });
  expect(await term(undefined, { masterKey: SECOND })).toMatchObject({ ok: true, entries: 4 });
});

test('a crash in an import leaves a head for either database, and after it only for the new one', async () => {
  const own = await newCluster();
  const other = await closedLog(5, keysOf({ masterKey: FIRST }));
  const line = await other.session(({ checkpoints, head }) =>
    Promise.resolve(signCheckpoint(checkpoints.key, 'head', head)),
  );
  await own.term((_, head) => head.propose(line));
  const both = s3.objects.get(HEAD);
  expect(await own.term()).toMatchObject({ ok: true, entries: 2 });
  s3.objects.set(HEAD, both);
  expect(await (await newCluster(other.store)).term()).toMatchObject({ ok: true, entries: 6 });
  expect(await own.term()).toMatchObject({ ok: false });
});
