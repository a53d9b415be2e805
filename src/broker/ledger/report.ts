import { sql } from 'kysely';
import { FIGURES, type Figures, type UsageKey } from '../../store/ledger-tables.ts';
import type { Store } from '../../store/store.ts';

export const GROUPS = ['project', 'session', 'day', 'model'] as const;

export interface Selection {
  project?: string;
  session?: string;
  /** Days, both included. */
  since?: string;
  until?: string;
  by: readonly (typeof GROUPS)[number][];
  limit?: number;
}

export type Sums = Partial<UsageKey> & Figures;

/** In the order of the tables' key. */
export async function sumUsage(store: Store, selection: Selection): Promise<Sums[]> {
  const { project, session, since, until, limit } = selection;
  const by = GROUPS.filter((group) => selection.by.includes(group));
  const table = session !== undefined || by.includes('session') ? 'session_usage' : 'project_usage';
  // A model call waits for one account's sums, which must not queue behind long reads.
  const db = session !== undefined || (project !== undefined && table === 'project_usage') ? store.db : store.reader;
  let query = db
    .selectFrom(table)
    .select([...by, ...FIGURES.map((name) => sql<number>`sum(${sql.ref(name)})`.as(name))])
    .having(sql`count(*)`, '>', 0);
  if (project !== undefined) query = query.where('project', '=', project);
  // With no project, the key is still used: once for each project that there is.
  else if (session !== undefined) query = query.where('project', 'in', db.selectFrom('projects').select('id'));
  if (session !== undefined) query = query.where('session', '=', session);
  if (since !== undefined) query = query.where('day', '>=', since);
  if (until !== undefined) query = query.where('day', '<=', until);
  for (const group of by) query = query.groupBy(group).orderBy(group);
  return (limit === undefined ? query : query.limit(limit)).execute();
}
