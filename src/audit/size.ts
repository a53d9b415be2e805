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

/** Of the whole log, that is the size of the database, which holds little else. A project's part is counted. */
export async function sizeOfLog(store: Store, project: string | undefined): Promise<Size> {
  const first = (await outermostEntry(store, 'asc'))?.seq ?? 1;
  const last = (await outermostEntry(store, 'desc'))?.seq ?? 0;
  if (project === undefined) {
    const pages = sql<Size>`select page_count * page_size as bytes from pragma_page_count, pragma_page_size`;
    return { count: last - first + 1, bytes: (await pages.execute(store.db)).rows[0]?.bytes ?? 0 };
  }
  const size = { count: 0, bytes: 0 };
  for (let from = first; from <= last; from += SPAN, await nextTurn()) {
    const { rows } = await sql<Size>`
      select count(*) as count, total(octet_length(payload) + ${ENTRY_BYTES}) as bytes
      from audit_entries join audit_payloads using (writer, seq)
      where writer = ${WRITER} and seq between ${from} and ${from + SPAN - 1} and project = ${project}
    `.execute(store.db);
    size.count += rows[0]?.count ?? 0;
    size.bytes += rows[0]?.bytes ?? 0;
  }
  return size;
}
