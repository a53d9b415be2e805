import { type Kysely, sql } from 'kysely';
import { StockadeError } from '../core/errors.ts';
import { MiB } from '../core/units.ts';
import type { SandboxRecord } from '../sandboxes/sandbox.ts';
import { FIGURES } from '../store/ledger-tables.ts';
import type { Store } from '../store/store.ts';
import type { Tables } from '../store/tables.ts';

type Row = Record<string, unknown>;
type AnyDatabase = Kysely<Record<string, Row>>;

/** These have one chain or one row, or name places in the chain. Any other table keeps the cluster's rows too. */
const REPLACED = [
  'audit_entries',
  'audit_payloads',
  'audit_checkpoints',
  'audit_cursors',
  'log_cursors',
  'object_url_keys',
] satisfies (keyof Tables)[];

/** What has a name that an import might bring too. */
const HOLDINGS = {
  templates: 'templates or snapshots',
  volumes: 'volumes',
  sessions: 'sessions',
  deployments: 'deployments',
  secrets: 'secrets',
  object_shelves: 'objects',
  history_shelves: 'histories',
} satisfies Partial<Record<keyof Tables, string>>;

/** PostgreSQL takes 65,535 values in a statement. */
const BATCH = { rows: 1000, bytes: 4 * MiB };
/** More than an import and the depot have workbenches. */
const SANDBOXES_SEEN = 1000;

/** A second would count the usage twice. And this tells whoever missed the reply that the first went through. */
export async function requireFirstImport({ reader }: Store): Promise<void> {
  const imports = reader.selectFrom('audit_entries').select('at').where('type', '=', 'cluster.import');
  const earlier = await imports.limit(1).executeTakeFirst();
  if (!earlier) return;
  throw new StockadeError('already_exists', `This cluster took an import at ${new Date(earlier.at).toISOString()}`, {
    hint: 'That one is complete. A cluster takes only one.',
  });
}

export async function requireFresh(db: Store['db']): Promise<void> {
  const held: string[] = [];
  const sandboxes = await db.selectFrom('sandboxes').select('record').limit(SANDBOXES_SEEN).execute();
  if (sandboxes.some(({ record }) => !(JSON.parse(record) as SandboxRecord).purpose)) held.push('sandboxes');
  for (const [table, what] of Object.entries(HOLDINGS))
    if ((await sql`select 1 from ${sql.table(table)} limit 1`.execute(db)).rows.length > 0) held.push(what);
  if (held.length === 0) return;
  throw new StockadeError('already_exists', `Only a fresh cluster takes an import, and this has ${held.join(', ')}`, {
    hint: 'Delete them, or install a cluster on an empty database.',
  });
}

async function* batchesOf(rows: AsyncIterable<Row>): AsyncGenerator<Row[]> {
  let batch: Row[] = [];
  let bytes = 0;
  for await (const row of rows) {
    batch.push(row);
    for (const value of Object.values(row)) if (typeof value === 'string') bytes += value.length;
    if (batch.length < BATCH.rows && bytes < BATCH.bytes) continue;
    yield batch;
    [batch, bytes] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}

async function copyTable(from: AnyDatabase, to: AnyDatabase, table: string): Promise<void> {
  const { rows: columns } = await sql<{ name: string; pk: number }>`select * from pragma_table_info(${table})`.execute(
    from,
  );
  const key = columns.filter(({ pk }) => pk > 0).map(({ name }) => name);
  const merged = Object.fromEntries(
    columns.map(({ name }) => {
      const imported = sql.ref(`excluded.${name}`);
      const addsUp = table === 'project_usage' && (FIGURES as readonly string[]).includes(name);
      return [name, addsUp ? sql`${sql.ref(`${table}.${name}`)} + ${imported}` : imported];
    }),
  );
  const isReplaced = (REPLACED as string[]).includes(table);
  if (isReplaced) await to.deleteFrom(table).execute();
  for await (const rows of batchesOf(from.selectFrom(table).selectAll().stream())) {
    // One key may have been given to both servers. The imported rows know it by the id that it has in them.
    if (table === 'keys')
      await to
        .deleteFrom(table)
        .where(
          'hash',
          'in',
          rows.map(({ hash }) => hash),
        )
        .execute();
    const insert = to.insertInto(table).values(rows);
    await (isReplaced ? insert : insert.onConflict((conflict) => conflict.columns(key).doUpdateSet(merged))).execute();
  }
}

/** Copies an SQLite database into a cluster's transaction. Where both have a row, the imported one wins. */
export async function mergeRows(from: Store['db'], to: Store['db']): Promise<void> {
  // In the order of their making, a table comes after those that it refers to.
  const listing = sql<{ name: string }>`select name from sqlite_schema
    where type = 'table' and name <> 'migrations' and name not like 'sqlite%' order by rowid`;
  for (const { name } of (await listing.execute(from)).rows)
    await copyTable(from as unknown as AnyDatabase, to as unknown as AnyDatabase, name);
}
