import { MiB } from '../core/units.ts';
import type { Store } from '../store/store.ts';
import { WRITER } from './chain.ts';

export interface AuditRecord {
  /** The entry's place in the chain. */
  id: number;
  atMs: number;
  type: string;
  project: string | null;
  sandbox: string | null;
  actor: string | null;
  message: string;
  details: Record<string, unknown>;
  hash: string;
}

export interface AuditFilter {
  project?: string;
  sandbox?: string;
  /** A whole type, or what comes before its dot. */
  type?: string;
  fromMs?: number;
  untilMs?: number;
  /** Only entries that come after this id in the chosen order. */
  after?: number;
  newestFirst?: boolean;
  limit: number;
}

/** Entries with their payloads. One whose payload is gone is still there. */
export function selectEntries({ db }: Store) {
  return db
    .selectFrom('audit_entries as entry')
    .leftJoin('audit_payloads as body', (join) =>
      join.onRef('body.writer', '=', 'entry.writer').onRef('body.seq', '=', 'entry.seq'),
    )
    .selectAll('entry')
    .select(['body.salt', 'body.payload'])
    .where('entry.writer', '=', WRITER);
}

const MAX_PAGE_BYTES = 8 * MiB;

/** Stops early if the payloads are large. So only an empty page means the end. */
export async function readPage(query: ReturnType<typeof selectEntries>) {
  const rows = [];
  let bytes = 0;
  for await (const row of query.stream()) {
    rows.push(row);
    bytes += row.payload?.length ?? 0;
    if (bytes > MAX_PAGE_BYTES) break;
  }
  return rows;
}

function parsePayload(payload: string | null): { message: string } & Record<string, unknown> {
  try {
    const parsed = JSON.parse(payload ?? '');
    return { ...parsed, message: String(parsed.message) };
  } catch {
    return { message: '(the payload is missing or damaged)' };
  }
}

export async function queryAudit(store: Store, filter: AuditFilter): Promise<AuditRecord[]> {
  const { project, sandbox, type, fromMs, untilMs, after, newestFirst, limit } = filter;
  let query = selectEntries(store);
  if (project !== undefined) query = query.where('project', '=', project);
  if (sandbox !== undefined) query = query.where('sandbox', '=', sandbox);
  if (type !== undefined) query = query.where((is) => is.or([is('type', '=', type), is('type', 'like', `${type}.%`)]));
  if (fromMs !== undefined) query = query.where('at', '>=', fromMs);
  if (untilMs !== undefined) query = query.where('at', '<=', untilMs);
  if (after !== undefined) query = query.where('entry.seq', newestFirst ? '<' : '>', after);
  const rows = await readPage(query.orderBy('entry.seq', newestFirst ? 'desc' : 'asc').limit(limit));
  return rows.map((row) => {
    const { message, ...details } = parsePayload(row.payload);
    const { seq: id, at: atMs } = row;
    return {
      id,
      atMs,
      type: row.type,
      project: row.project,
      sandbox: row.sandbox,
      actor: row.actor,
      message,
      details,
      hash: row.hash,
    };
  });
}
