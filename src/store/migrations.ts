import { type ColumnDefinitionBuilder, type Kysely, sql } from 'kysely';
import { StockadeError } from '../core/errors.ts';
import type { Tables } from './tables.ts';

export type Migration = (db: Kysely<Tables>) => Promise<void>;

const required = (column: ColumnDefinitionBuilder): ColumnDefinitionBuilder => column.notNull();
const primary = (column: ColumnDefinitionBuilder): ColumnDefinitionBuilder => column.primaryKey();

/** A released migration is never edited. Add the next one. */
export const MIGRATIONS: Migration[] = [
  async ({ schema }) => {
    await schema
      .createTable('projects')
      .addColumn('id', 'text', primary)
      .addColumn('default_policy', 'text')
      .addColumn('max_sandboxes', 'integer')
      .addColumn('max_memory_bytes', 'bigint')
      .addColumn('max_cpus', 'double precision')
      .addColumn('created_at', 'bigint', required)
      .execute();
    await schema
      .createTable('keys')
      .addColumn('id', 'text', primary)
      .addColumn('hash', 'text', (column) => column.notNull().unique())
      .addColumn('project', 'text', (column) => column.notNull().references('projects.id'))
      .addColumn('name', 'text', required)
      .addColumn('role', 'text', required)
      .addColumn('policies', 'text', required)
      .addColumn('default_policy', 'text')
      .addColumn('created_at', 'bigint', required)
      .addColumn('expires_at', 'bigint')
      .addColumn('revoked_at', 'bigint')
      .execute();
    await schema
      .createTable('sandboxes')
      .addColumn('id', 'text', primary)
      .addColumn('project', 'text', required)
      .addColumn('deadline_at', 'bigint', required)
      .addColumn('record', 'text', required)
      .execute();
    await schema
      .createTable('audit_entries')
      .addColumn('writer', 'text', required)
      .addColumn('seq', 'bigint', required)
      .addColumn('at', 'bigint', required)
      .addColumn('type', 'text', required)
      .addColumn('project', 'text')
      .addColumn('sandbox', 'text')
      .addColumn('actor', 'text')
      .addColumn('payload_hash', 'text', required)
      .addColumn('hash', 'text', required)
      .addPrimaryKeyConstraint('audit_entries_key', ['writer', 'seq'])
      .execute();
    await schema.createIndex('audit_by_sandbox').on('audit_entries').columns(['sandbox', 'writer', 'seq']).execute();
    await schema
      .createTable('audit_payloads')
      .addColumn('writer', 'text', required)
      .addColumn('seq', 'bigint', required)
      .addColumn('salt', 'text', required)
      .addColumn('payload', 'text', required)
      .addPrimaryKeyConstraint('audit_payloads_key', ['writer', 'seq'])
      .execute();
  },
];

/** Brings the database up to date in one transaction, so that a crash leaves the old format or the new. */
export async function migrate(db: Kysely<Tables>, migrations: Migration[] = MIGRATIONS): Promise<void> {
  await db.transaction().execute(async (tx) => {
    await sql`create table if not exists migrations (version integer primary key)`.execute(tx);
    const applied = (await sql`select version from migrations`.execute(tx)).rows.length;
    if (applied > migrations.length) {
      throw new StockadeError(
        'unsupported',
        `This data has format ${applied}, and this Stockade reads up to ${migrations.length}`,
        {
          hint: 'Upgrade Stockade.',
        },
      );
    }
    for (const [index, migration] of migrations.entries()) {
      if (index < applied) continue;
      await migration(tx);
      await sql`insert into migrations (version) values (${index + 1})`.execute(tx);
    }
  });
}
