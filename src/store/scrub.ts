import { sql } from 'kysely';
import { StockadeError } from '../core/errors.ts';
import type { Store } from './store.ts';
import type { Tables } from './tables.ts';

/**
 * Leaves nothing of deleted rows in the database's files. SQLite zeroes a row that is deleted, but not the copies that
 * it left behind when it moved the row between pages. So `tables` are emptied, which zeroes their pages, and filled
 * again in order, which moves nothing. They must be small, and have no part in a foreign key.
 */
export async function scrub(store: Store, tables: (keyof Tables)[] = []): Promise<void> {
  await store.db.transaction().execute(async (tx) => {
    for (const table of tables.map((name) => sql.table(name))) {
      await sql`create table scrubbing as select * from ${table} order by rowid`.execute(tx);
      await sql`delete from ${table}`.execute(tx);
      await sql`insert into ${table} select * from scrubbing order by rowid`.execute(tx);
      await sql`drop table scrubbing`.execute(tx);
    }
  });
  await store.sync();
  const { rows } = await sql<{ busy: number }>`pragma wal_checkpoint(truncate)`.execute(store.db);
  if (rows[0]?.busy)
    throw new StockadeError(
      'unavailable',
      "What was deleted is still in the database's log, which another program is reading",
      {
        hint: 'Close that program, and run "stockade prune".',
      },
    );
}
