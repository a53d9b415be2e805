import { setImmediate as nextTurn } from 'node:timers/promises';
import { sql } from 'kysely';
import type { Store } from '../store/store.ts';
import { WRITER } from './chain.ts';
import { outermostEntry } from './query.ts';

interface Size {
  count: number;
  bytes: number;
}

const SPAN = 5000;
/** Its hashes, its salt and its place in the indexes. */
const ENTRY_BYTES = 350;

const POSTGRES_TABLES = sql<Size>`
  select pg_total_relation_size('audit_entries') + pg_total_relation_size('audit_payloads') as bytes`;
const SQLITE_PAGES = sql<Size>`
  select (page_count - freelist_count) * page_size as bytes from pragma_page_count, pragma_freelist_count, pragma_page_size`;

/** A project's part is counted. In SQLite the whole log is measured as the database, less the `otherBytes` of other rows. */
export async function sizeOfLog(store: Store, project: string | undefined, otherBytes = 0): Promise<Size> {
  const first = (await outermostEntry(store, 'asc'))?.seq ?? 1;
  const last = (await outermostEntry(store, 'desc'))?.seq ?? 0;
  if (project === undefined) {
    const [query, less] = store.engine === 'sqlite' ? [SQLITE_PAGES, otherBytes] : [POSTGRES_TABLES, 0];
    const bytes = (await query.execute(store.reader)).rows[0]?.bytes ?? 0;
    return { count: last - first + 1, bytes: Math.max(0, bytes - less) };
  }
  const size = { count: 0, bytes: 0 };
  for (let from = first; from <= last; from += SPAN, await nextTurn()) {
    const { rows } = await sql<Size>`
      select count(*) as count, sum(octet_length(payload) + ${ENTRY_BYTES}) as bytes
      from audit_entries join audit_payloads using (writer, seq)
      where writer = ${WRITER} and seq between ${from} and ${from + SPAN - 1} and project = ${project}
    `.execute(store.reader);
    size.count += rows[0]?.count ?? 0;
    size.bytes += rows[0]?.bytes ?? 0;
  }
  return size;
}
