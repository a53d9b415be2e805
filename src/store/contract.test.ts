import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import { afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { event } from '../../test/support/audit-log.ts';
import { startPostgres } from '../../test/support/postgres.ts';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { Projects } from '../access/projects.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { Eraser } from '../audit/erasure.ts';
import { queryAudit } from '../audit/query.ts';
import { AuditSearch } from '../audit/search.ts';
import { sizeOfLog } from '../audit/size.ts';
import { verifyAudit } from '../audit/verify.ts';
import { Books } from '../broker/ledger/books.ts';
import { sumUsage } from '../broker/ledger/report.ts';
import { lead } from './leadership.ts';
import { MIGRATIONS, migrate } from './migrations.ts';
import { scrub } from './scrub.ts';
import { openStore } from './store.ts';

const PLACES = {
  async SQLite() {
    const directory = mkdtempSync(`${tmpdir()}/stockade-test-`);
    return { open: () => openStore(`${directory}/db`), remove: () => rmSync(directory, { recursive: true }) };
  },
  async PostgreSQL() {
    const { url, stop } = await startPostgres();
    return { open: async () => (await lead(url, { address: 'here' })).store, remove: stop };
  },
};

describe.each(Object.keys(PLACES))('%s', (engine) => {
  let place;
  let store;
  beforeAll(async () => {
    place = await PLACES[engine]();
    store = await place.open();
    return () => store.close().finally(place.remove);
  });

  const row = (id, more) => ({ id, project: expect.getState().currentTestName, deadline_at: 1, record: '', ...more });
  const insert = (...rows) => store.insertAll(rows.map((one) => ({ table: 'sandboxes', row: one })));
  const own = (db = store.db) => db.selectFrom('sandboxes').where('project', '=', row().project).orderBy('id');
  const column = async (name, query = own()) => (await query.select(name).execute()).map((found) => found[name]);
  const clear = () => store.db.deleteFrom('sandboxes').execute();
  afterEach(clear);

  test('rows outlast a close, which waits for what is under way', async () => {
    void insert(row('a'));
    await sleep(0);
    await store.close();
    store = await place.open();
    expect(await column('id')).toEqual(['a']);
  });

  test('numbers come back as they went in', async () => {
    const numbers = [0, -1, 2 ** 31, Number.MAX_SAFE_INTEGER, 1.5, 1e21];
    await insert(...numbers.map((deadline_at, index) => row(`a${index}`, { deadline_at })));
    expect(await column('deadline_at')).toEqual(numbers);
    expect(await column('id', own().where('deadline_at', '<', 0.5))).toEqual(['a0', 'a1']);
    const project = { id: 'large', created_at: 1, max_sandboxes: 2 ** 40, max_cpus: 0.1 };
    expect(await store.db.insertInto('projects').values(project).returningAll().executeTakeFirst()).toMatchObject(
      project,
    );
  });

  test('text keeps every character, and sorts by its bytes', async () => {
    const texts = [
      '',
      '\0',
      '\0a',
      '\x01',
      '\x010000',
      '\x02',
      ' ',
      '"\\u0000',
      'B',
      'a',
      'a\0',
      'a-b',
      'ab',
      'é',
      '\uffff',
      '😀',
    ];
    const [even, odd] = [0, 1].map((rest) => texts.filter((_, index) => index % 2 === rest).map((id) => row(id)));
    await store.db.insertInto('sandboxes').values(odd).execute();
    await insert(...even);
    expect(await column('id')).toEqual(texts);
    for (const id of texts) expect(await column('id', own(store.reader).where('id', '=', id))).toEqual([id]);
  });

  test('bytes come back as they went in', async () => {
    const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    await store.db.schema.createTable('bytes').addColumn('bytes', 'blob').execute();
    await store.insertAll([{ table: 'bytes', row: { bytes } }]);
    await store.db.insertInto('bytes').values({ bytes }).execute();
    expect(await store.db.selectFrom('bytes').selectAll().execute()).toEqual([{ bytes }, { bytes }]);
  });

  test('an empty list matches nothing', async () => {
    await insert(row('a'));
    expect(await column('id', own().where('id', 'in', []))).toEqual([]);
    expect(await column('id', own().where('id', 'not in', []))).toEqual(['a']);
  });

  test('insertAll stores all of its rows or none, and its neighbours do not fail with it', async () => {
    const clash = [
      { table: 'storage_owner', row: { tag: 'x' } },
      ...[0, 1].map(() => ({ table: 'sandboxes', row: row('c') })),
    ];
    const results = await Promise.allSettled([
      insert(row('a')),
      insert(row('b')),
      store.insertAll(clash),
      insert(row('d')),
    ]);
    expect(results.map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled', 'rejected', 'fulfilled']);
    expect(await column('id')).toEqual(['a', 'b', 'd']);
    expect(await store.db.selectFrom('storage_owner').selectAll().execute()).toEqual([]);
  });

  test('what is not awaited runs in the order in which it was asked for', async () => {
    const append = (db, letter) =>
      db
        .updateTable('sandboxes')
        .set({ record: sql`record || ${letter}` })
        .execute();
    const letters = [...'abcdefghijklmnopqrstuvwxyz'];
    await Promise.all([
      insert(row('a', { record: 'gone' })),
      clear(),
      insert(row('a')),
      ...letters.map((letter, index) =>
        index % 5 === 2 ? store.db.transaction().execute((tx) => append(tx, letter)) : append(store.db, letter),
      ),
      column('record').then((records) => expect(records).toEqual([letters.join('')])),
    ]);
  });

  test('a transaction that fails leaves nothing, and takes nobody else with it', async () => {
    let outsider;
    const failing = store.db.transaction().execute(async (tx) => {
      await tx.insertInto('sandboxes').values(row('a')).execute();
      outsider = insert(row('b'));
      await sleep(10);
      await tx.insertInto('sandboxes').values(row('a')).execute();
    });
    await expect(failing).rejects.toThrow(/unique/i);
    await outsider;
    expect(await column('id')).toEqual(['b']);
  });

  test('a transaction that passes over a failure resolves only if it is stored', async () => {
    const careless = store.db.transaction().execute(async (tx) => {
      for (const _ of [0, 1])
        await tx
          .insertInto('sandboxes')
          .values(row('a'))
          .execute()
          .catch(() => {});
    });
    const [{ status }] = await Promise.allSettled([careless]);
    expect(await column('id')).toEqual(status === 'fulfilled' ? ['a'] : []);
  });

  test('whoever holds the connection keeps all others waiting', async () => {
    let outsider;
    await store.db.connection().execute(async (db) => {
      outsider = insert(row('b'));
      await sleep(10);
      await db.transaction().execute((tx) => tx.insertInto('sandboxes').values(row('a')).execute());
      expect(await column('id', own(db))).toEqual(['a']);
    });
    await outsider;
    expect(await column('id')).toEqual(['a', 'b']);
  });

  test('a stream gives all rows, and may be left half-way', async () => {
    await insert(...Array.from({ length: 250 }, (_, index) => row(`${index}`)));
    for (const wanted of [1, 1, 150, 150, Infinity]) {
      let count = 0;
      for await (const _ of own(store.reader).select('id').stream()) if (++count === wanted) break;
      expect(count).toBe(Math.min(wanted, 250));
    }
  });

  test('a scrub keeps the rows that are left', async () => {
    await insert(row('a'));
    await scrub(store, ['sandboxes', 'secrets']);
    expect(await column('id')).toEqual(['a']);
  });

  test('a key cannot belong to a project that does not exist', async () => {
    const key = { id: 'k', hash: 'h', project: 'nobody', name: '', role: 'runner', policies: '[]', created_at: 1 };
    await expect(store.db.insertInto('keys').values(key).execute()).rejects.toThrow(/foreign key/i);
  });

  test('charges add up, past 32 bits', async () => {
    const books = new Books(store, () => {});
    for (const session of ['s', 's', 't']) {
      books.enter({
        charges: [{ project: 'acme', session, day: '2030-01-01', model: 'm', nano_usd: 2 ** 40, calls: 1 }],
      });
      await books.flush();
    }
    expect(await sumUsage(store, { by: [] })).toMatchObject([{ nano_usd: 3 * 2 ** 40, calls: 3 }]);
    expect(await sumUsage(store, { by: ['session'] })).toMatchObject([
      { session: 's', calls: 2 },
      { session: 't', calls: 1 },
    ]);
    expect(await sumUsage(store, { project: 'nobody', by: [] })).toEqual([]);
  });

  test('changes to one project that come together are all kept', async () => {
    const projects = new Projects(store, { recordDurably: async () => {} });
    await projects.load();
    const operator = { id: 'k', project: 'default', role: 'admin' };
    await Promise.all([{ maxCpus: 2 }, { budgetUsd: 5 }].map((change) => projects.set(operator, 'acme', change)));
    await projects.load();
    expect(projects.get('acme')).toMatchObject({ maxCpus: 2, budgetUsd: 5 });
  });

  test('the audit log takes any text, and finds, measures, erases and verifies it', async () => {
    const warn = vi.fn();
    const audit = await AuditLog.open(store, `${scratchDirectory()}/head`, warn);
    const search = new AuditSearch(store, audit, warn);
    const odd = event('Ünusual \0 \ud800 100%', { sandbox: 'odd', actor: 'a\0b' });
    await Promise.all([odd, ...Array.from({ length: 1100 }, (_, n) => event(`${n}`))].map((one) => audit.record(one)));
    await search.sketched();
    for (const filter of [
      { text: 'ÜNUSUAL \0 \ud800' },
      { text: '0%' },
      { actor: 'a\0b' },
      { sandbox: 'odd', type: 'command' },
    ])
      expect((await search.find({ ...filter, limit: 5 })).records).toMatchObject([
        { id: 1, message: odd.message, actor: 'a\0b' },
      ]);
    expect(await sizeOfLog(store, 'acme')).toMatchObject({ count: 1101 });
    expect((await sizeOfLog(store, undefined)).bytes).toBeGreaterThan(200_000);
    const eraser = new Eraser(store, audit, () => undefined);
    expect(await eraser.erase([{ project: 'acme', sandbox: 'odd' }], 'key', 'it is a test', 0)).toMatchObject([
      { entries: 1 },
    ]);
    expect(await queryAudit(store, { sandbox: 'odd', limit: 1 })).toMatchObject([{ erasedBy: 1102 }]);
    expect(await verifyAudit(store, audit, [])).toMatchObject({ ok: true, entries: 1102, erased: 1 });
    await audit.close();
    expect(warn).not.toHaveBeenCalled();
  });

  describe('migrations', () => {
    const creating = (table) => vi.fn((db) => db.schema.createTable(table).addColumn('id', 'text').execute());
    const tables = async () => (await store.db.introspection.getTables()).map(({ name }) => name);

    test('one that fails takes back the whole upgrade', async () => {
      const before = await tables();
      await expect(migrate(store.db, [...MIGRATIONS, creating('one'), creating('one')])).rejects.toThrow(
        'already exists',
      );
      expect(await tables()).toEqual(before);
      await migrate(store.db);
    });

    test('new ones are applied once and in order, and an older Stockade then refuses the data', async () => {
      const added = [creating('one'), vi.fn((tx) => sql`alter table one rename to two`.execute(tx))];
      for (let run = 0; run < 2; run++) await migrate(store.db, [...MIGRATIONS, ...added]);
      for (const migration of added) expect(migration).toHaveBeenCalledOnce();
      expect(await tables()).toContain('two');
      const refusal = { code: 'unsupported', message: expect.stringContaining('Upgrade Stockade') };
      await expect(migrate(store.db)).rejects.toMatchObject(refusal);
    });
  });
});
