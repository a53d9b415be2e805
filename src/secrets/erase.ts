import { sql } from 'kysely';
import type { Store } from '../store/store.ts';

/** Puts a change on disk, and empties SQLite's log, which still holds what the change replaced. `Scrubber` later clears stale copies. */
export async function syncAndErase(store: Store): Promise<void> {
  await store.sync();
  if (store.engine === 'sqlite') await sql`pragma wal_checkpoint(truncate)`.execute(store.db);
}
