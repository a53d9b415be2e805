import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { sql } from 'kysely';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { PASSWORD, startPostgres } from '../../test/support/postgres.ts';
import { useAuthority } from '../../test/support/upstream.ts';
import { lead, watchLeader } from './leadership.ts';
import { requireFit } from './postgres-session.ts';

const authority = useAuthority();
// Nothing but a commit that waits for the disk then puts the log there.
const postgres = await startPostgres({ wal_writer_delay: '10s', synchronous_commit: 'off' });
afterAll(postgres.stop);

const SILENCE_MS = 1500;
const soon = (check) => vi.waitFor(check, { timeout: 20_000, interval: 20 });
const write = (store, tag) => store.insertAll([{ table: 'storage_owner', row: { tag } }]);
const tags = async () => (await postgres.query('select tag from storage_owner')).map(({ tag }) => tag);

async function leading(address, { url = postgres.url, ...more } = {}) {
  const leadership = await lead(url, { address, ...more });
  onTestFinished(() => leadership.store.close());
  return leadership;
}

async function configure(setting, value) {
  await postgres.query(`alter system set ${setting} = '${value}'`);
  await postgres.query('select pg_reload_conf()');
  await soon(async () => expect(await postgres.query(`show ${setting}`)).toEqual([{ [setting]: value }]));
}

/** A way to PostgreSQL that can fall silent, with both ends left open. */
async function cable() {
  let bytesLeft = Infinity;
  const server = createServer({ allowHalfOpen: true }, (near) => {
    const far = connect(postgres.port, '127.0.0.1');
    for (const socket of [near, far]) socket.on('error', () => {});
    server.once('done', () => [near.destroy(), far.destroy()]);
    far.on('data', (chunk) => bytesLeft === Infinity && near.write(chunk));
    near.on('data', (chunk) => {
      far.write(chunk.subarray(0, Math.max(bytesLeft, 0)));
      bytesLeft -= chunk.length;
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const unplug = () => void server.close().emit('done');
  onTestFinished(unplug);
  return {
    unplug,
    url: postgres.url.replace(`:${postgres.port}`, `:${server.address().port}`),
    cutAfter: (bytes) => (bytesLeft = bytes),
  };
}

test('one leads at a time, the next takes over in a higher term, and a watcher hears of each', async () => {
  const seen = [];
  const watching = new AbortController();
  onTestFinished(() => watching.abort());
  watchLeader(postgres.url, (leader) => seen.push(leader), watching.signal);
  await soon(() => expect(seen).toEqual([undefined]));
  const first = await leading('first');
  const second = leading('second');
  await soon(() => expect(seen.at(-1)).toEqual({ address: 'first', term: 1 }));
  await expect(lead(postgres.url, { address: 'third', signal: AbortSignal.timeout(300) })).rejects.toThrow(/abort/);
  await first.store.close();
  expect((await second).term).toBe(2);
  await soon(() => expect(seen.at(-1)).toEqual({ address: 'second', term: 2 }));
  await (await second).store.close();
  await soon(() => expect(seen.at(-1)).toBeUndefined());
  expect(await Promise.race([first.lost, 'not lost'])).toBe('not lost');
});

test('a leader that is idle keeps the lock, and one that is cut off gives up before PostgreSQL frees it', async () => {
  const { url, cutAfter } = await cable();
  const { store, lost } = await leading('old', { url, silenceMs: SILENCE_MS });
  const next = leading('new', { silenceMs: 60_000 });
  expect(await Promise.race([lost, next, sleep(SILENCE_MS * 1.1, 'leads')])).toBe('leads');
  cutAfter(0);
  const late = expect(write(store, 'late')).rejects.toThrow();
  expect(await Promise.race([lost, next])).toMatchObject({ message: expect.stringContaining('no answer') });
  await Promise.all([next, late]);
  await expect(write(store, 'later')).rejects.toThrow();
  expect(await tags()).toEqual([]);
});

test('a leader that freezes half-way through a statement is thrown out', async () => {
  const { url, cutAfter, unplug } = await cable();
  const { store } = await leading('old', { url, silenceMs: 60_000 });
  cutAfter(200);
  write(store, 'x'.repeat(1000)).catch(() => {});
  await leading('new', { silenceMs: SILENCE_MS, signal: AbortSignal.timeout(20_000) }).finally(unplug);
});

test('the readers cannot write, and a long read holds up no write', async () => {
  const { store } = await leading('only');
  await expect(store.reader.deleteFrom('secrets').execute()).rejects.toThrow('read-only');
  const reading = sql`select pg_sleep(60)`.execute(store.reader).catch(() => {});
  expect(await Promise.race([reading, write(store, 'beside').then(() => 'written')])).toBe('written');
  await expect(store.copyTo('copy')).rejects.toThrow('pg_dump');
});

test.each([
  ['a statement', (store, tag) => write(store, tag)],
  [
    'a transaction',
    ({ db }, tag) => db.transaction().execute((tx) => tx.insertInto('storage_owner').values({ tag }).execute()),
  ],
])('%s that has resolved survives kill -9 of PostgreSQL, and so does the term', async (what, commit) => {
  const { store, term, lost } = await leading('before');
  const written = Array.from({ length: 20 }, (_, index) => `${what} ${index}`);
  await Promise.all(written.map((tag) => commit(store, tag)));
  await postgres.kill();
  expect(await lost).toMatchObject({ code: 'unavailable' });
  const log = vi.fn();
  const next = leading('after', { log });
  await soon(() => expect(log).toHaveBeenCalledWith(expect.stringContaining('ECONNREFUSED')));
  await postgres.start();
  expect((await next).term).toBe(term + 1);
  expect(await tags()).toEqual(expect.arrayContaining(written));
});

async function expectRefusal(url, words) {
  const error = await leading('refused', { url, signal: AbortSignal.timeout(10_000) }).catch((error) => error);
  expect(error.message).toContain(words);
  expect(inspect(error)).not.toContain(PASSWORD);
}

test.each([
  ['no scheme', (url) => url.replace('postgres://', ''), 'URL is not valid'],
  ['a slash in the password', (url) => url.replace(`stockade:`, '127.0.0.1:1/'), 'percent-encoded'],
  ['a wrong password', (url) => url.replace('@', 'x@'), 'password authentication failed'],
  ['no password', (url) => url.replace(`:${PASSWORD}`, ''), 'Check the password'],
  ['a database that is not there', (url) => `${url}x`, 'Create the database'],
  ["another's database", (url) => url.replace(/stockade$/, 'postgres'), 'owner of the database'],
  ['a CA file that is not there', (url) => `${url}?sslrootcert=/nonexistent`, 'ENOENT'],
  ['TLS that the server lacks', (url) => `${url}?sslmode=verify-full`, 'does not support SSL'],
])('a URL with %s is refused, and its password is not shown', (_, change, words) =>
  expectRefusal(change(postgres.url), words),
);

test("TLS needs a certificate from the URL's CA, for the URL's host", async () => {
  const offer = async (host) => {
    const { keyPath, certPath } = authority.issue(host);
    for (const [from, to] of Object.entries({ [keyPath]: 'server.key', [certPath]: 'server.crt' }))
      execFileSync('install', ['-o', 'postgres', '-m', '600', from, `${postgres.directory}/${to}`]);
    await configure('ssl', 'off');
    await configure('ssl', 'on');
  };
  const url = `${postgres.url}?sslmode=verify-full&sslrootcert=${authority.path}`;
  await offer('localhost');
  await expectRefusal(url, 'does not match');
  await offer('127.0.0.1');
  await expectRefusal(`${postgres.url}?sslmode=verify-full`, 'sslrootcert');
  const { store } = await leading('secure', { url });
  const { rows } = await sql`select ssl from pg_stat_ssl where pid = pg_backend_pid()`.execute(store.db);
  expect(rows).toEqual([{ ssl: true }]);
});

test('data in a newer format is refused, with the term as it was and the lock free', async () => {
  const [{ term }] = await postgres.query('select term::int from leader');
  await postgres.query('insert into migrations values (1000)');
  await expectRefusal(postgres.url, 'Upgrade Stockade');
  await postgres.query('delete from migrations where version = 1000');
  expect((await leading('next')).term).toBe(term + 1);
});

test('an old version, a pooler and another encoding are refused', () => {
  const fit = { version: 14, pid: 7, isStandby: false, fsync: 'on', encoding: 'UTF8' };
  requireFit(fit, 7);
  expect(() => requireFit({ ...fit, version: 13 }, 7)).toThrow('Use 14 or later');
  expect(() => requireFit(fit, 8)).toThrow('pooler');
  expect(() => requireFit({ ...fit, encoding: 'LATIN1' }, 7)).toThrow('UTF8');
});

test('a server without fsync is refused, and so is a standby', async () => {
  await configure('fsync', 'off');
  await expectRefusal(postgres.url, 'Turn fsync on');
  await postgres.shutDown();
  writeFileSync(`${postgres.directory}/standby.signal`, '');
  await postgres.start();
  await expectRefusal(postgres.url, 'address of the primary');
});
