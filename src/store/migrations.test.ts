import { sql } from 'kysely';
import { expect, onTestFinished, test, vi } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { MIGRATIONS, migrate } from './migrations.ts';
import { openStore } from './store.ts';

const creating = (table) => vi.fn((db) => db.schema.createTable(table).addColumn('id', 'text').execute());
const tablesOf = async (db) => (await db.introspection.getTables()).map(({ name }) => name);
const formatOf = async (db) => (await sql`select max(version) as format from migrations`.execute(db)).rows[0].format;

async function currentDatabase(path = `${scratchDirectory()}/state.db`) {
  const store = await openStore(path);
  onTestFinished(() => store.close());
  return store.db;
}

test('a database keeps its rows and its format when it is opened again', async () => {
  const path = `${scratchDirectory()}/state.db`;
  const first = await openStore(path);
  await first.db.insertInto('projects').values({ id: 'acme', created_at: 1 }).execute();
  await first.close();
  const db = await currentDatabase(path);
  expect(await db.selectFrom('projects').select('id').execute()).toEqual([{ id: 'acme' }]);
  expect(await formatOf(db)).toBe(MIGRATIONS.length);
});

test('new migrations are applied once, in order', async () => {
  const db = await currentDatabase();
  const added = [creating('one'), vi.fn((tx) => sql`alter table one rename to two`.execute(tx))];
  for (let run = 0; run < 2; run++) await migrate(db, [...MIGRATIONS, ...added]);
  for (const migration of added) expect(migration).toHaveBeenCalledOnce();
  expect(await tablesOf(db)).toContain('two');
});

test('a migration that fails takes back the whole upgrade', async () => {
  const db = await currentDatabase();
  const before = await tablesOf(db);
  await expect(migrate(db, [...MIGRATIONS, creating('one'), creating('one')])).rejects.toThrow('already exists');
  expect([await tablesOf(db), await formatOf(db)]).toEqual([before, MIGRATIONS.length]);
});

test('data in a newer format is refused', async () => {
  const db = await currentDatabase();
  await migrate(db, [...MIGRATIONS, creating('one')]);
  await expect(migrate(db)).rejects.toMatchObject({
    code: 'unsupported',
    message: expect.stringContaining('Upgrade Stockade'),
  });
});

test('a key cannot belong to a project that does not exist', async () => {
  const db = await currentDatabase();
  const key = { id: 'k', hash: 'h', project: 'nobody', name: '', role: 'runner', policies: '[]', created_at: 1 };
  await expect(db.insertInto('keys').values(key).execute()).rejects.toThrow('FOREIGN KEY');
});
