import { setImmediate as nextTurn } from 'node:timers/promises';
import { type SqlBool, sql } from 'kysely';
import { MiB } from '../core/units.ts';
import type { Store } from '../store/store.ts';
import { type Head, type WholeEntry, WRITER } from './chain.ts';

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
  /** The entry that records the erasure of its message and details. */
  erasedBy?: number;
}

/** Which entries are meant. */
export interface Selection {
  project?: string;
  sandbox?: string;
  /** A whole type, or what comes before its dot. */
  type?: string;
  actor?: string;
  /** Found anywhere in the message or the details. ASCII letters match in either case. */
  text?: string;
  fromMs?: number;
  untilMs?: number;
}

export interface AuditFilter extends Selection {
  /** Only entries that come after this id in the chosen order. */
  after?: number;
  newestFirst?: boolean;
  /** Like `type`, for any of several. */
  types?: string[];
  exceptTypes?: string[];
  /** An id up to which nothing can match, which spares searching there. */
  floor?: number;
  limit: number;
}

/** Entries with their payloads. One whose payload is gone is still there. */
function selectEntries({ reader }: Store) {
  return reader
    .selectFrom('audit_entries as entry')
    .leftJoin('audit_payloads as body', (join) =>
      join.onRef('body.writer', '=', 'entry.writer').onRef('body.seq', '=', 'entry.seq'),
    )
    .selectAll('entry')
    .select(['body.salt', 'body.payload'])
    .where('entry.writer', '=', WRITER);
}

/** These types have an index each, which SQLite uses only if the type is written out. */
export function entriesOfType(store: Store, type: 'sandbox.end' | 'audit.erase') {
  return selectEntries(store).where('entry.type', '=', sql.lit(type));
}

/** An erased payload has no salt, and the place of its erasure for text. A place past `reached` is nobody's word. */
function readErasure<Row extends WholeEntry>(row: Row, reached = Infinity): Row {
  if (row.salt !== '' || !/^\d{1,15}$/.test(row.payload ?? '')) return row;
  const by = Number(row.payload);
  return { ...row, salt: null, payload: null, erased_by: by <= reached ? by : undefined };
}

/** Text as it stands in a payload. */
export const asStored = (text: string): string => JSON.stringify(text).slice(1, -1);

const ofType = (type: string) => sql`(type = ${type} or type like ${`${type}.%`})`;

function matches(filter: Omit<AuditFilter, 'limit'>) {
  const { project, sandbox, type, types, exceptTypes, actor, text, fromMs, untilMs } = filter;
  // PostgreSQL would lower a value by the database's locale, and the column by ASCII.
  const inJson =
    text &&
    asStored(text)
      .replace(/[%_!]/g, '!$&')
      .replace(/[A-Z]/g, (letter) => letter.toLowerCase());
  const terms = [
    project !== undefined && sql`project = ${project}`,
    sandbox !== undefined && sql`sandbox = ${sandbox}`,
    type !== undefined && ofType(type),
    types && sql`(${sql.join(types.map(ofType), sql` or `)})`,
    exceptTypes && sql`type not in (${sql.join(exceptTypes)})`,
    actor !== undefined && sql`actor = ${actor}`,
    fromMs !== undefined && sql`at >= ${fromMs}`,
    untilMs !== undefined && sql`at <= ${untilMs}`,
    inJson && sql`salt <> '' and lower(payload) like ${`%${inJson}%`} escape '!'`,
  ];
  return sql<SqlBool>`(${sql.join([sql`true`, ...terms.filter(Boolean)], sql` and `)})`;
}

export const MAX_PAGE_BYTES = 8 * MiB;
const WALK_PAGE = 500;
/** SQLite holds the event loop while it searches, so it gets this many entries at a time. */
const SEARCH_SPAN = 5000;

/** Stops early if the payloads are large. So only an empty page means the end. */
export async function readPage<Row extends { payload: string | null }>(query: { stream(): AsyncIterable<Row> }) {
  const rows: Row[] = [];
  let bytes = 0;
  for await (const row of query.stream()) {
    rows.push(row);
    bytes += row.payload?.length ?? 0;
    if (bytes > MAX_PAGE_BYTES) break;
  }
  return rows;
}

/** The log as its writer knows it. */
export interface Written {
  readonly head: Head;
}

/** Every entry after one place and up to another, a page at a time, each marked with whether it is `selected`. */
export async function* walkEntries(store: Store, log: Written, after: number, last: number, selection: Selection = {}) {
  const entries = selectEntries(store).select(matches(selection).as('selected')).where('entry.seq', '<=', last);
  for (let seq: number | undefined = after; seq !== undefined; await nextTurn()) {
    const rows = await readPage(entries.where('entry.seq', '>', seq).orderBy('entry.seq').limit(WALK_PAGE));
    if (rows.length > 0) yield rows.map((row) => readErasure(row, log.head.seq));
    seq = rows.at(-1)?.seq as number | undefined;
  }
}

/** A page of the entries of one sandbox. With an upper bound, SQLite would pass over the index. */
export function payloadsOf(store: Store, selection: { project: string; sandbox: string }, after: number) {
  const entries = selectEntries(store).where(matches(selection));
  return readPage(entries.where('entry.seq', '>', after).orderBy('entry.seq').limit(WALK_PAGE));
}

/** The first or the last entry. It is read in order with the writes, and so is never past the writer's head. */
export function outermostEntry({ db }: Store, order: 'asc' | 'desc'): Promise<Head | undefined> {
  const entries = db.selectFrom('audit_entries').select(['seq', 'hash']).where('writer', '=', WRITER);
  return entries.orderBy('seq', order).limit(1).executeTakeFirst();
}

async function search(store: Store, filter: AuditFilter) {
  const [order, past] = filter.newestFirst ? (['desc', '<'] as const) : (['asc', '>'] as const);
  const found = selectEntries(store).where(matches(filter)).orderBy('entry.seq', order);
  // The index makes a span of one sandbox's entries as cheap as any other.
  let places = store.reader
    .selectFrom('audit_entries')
    .select('seq')
    .where('writer', '=', WRITER)
    .orderBy('seq', order);
  if (filter.sandbox !== undefined) places = places.where('sandbox', '=', filter.sandbox);
  const { floor = 0 } = filter;
  const rows: WholeEntry[] = [];
  let after = filter.after ?? (filter.newestFirst ? Number.MAX_SAFE_INTEGER : floor);
  for (; ; await nextTurn()) {
    const ahead = places.where('seq', past, after);
    const edge = await ahead.limit(1).offset(SEARCH_SPAN).executeTakeFirst();
    // Given both bounds instead, SQLite would read all entries between them, of whatever sandbox.
    const span = found.where('entry.seq', 'in', ahead.limit(SEARCH_SPAN + 1));
    rows.push(...(await readPage(span.limit(filter.limit - rows.length))));
    const bytes = rows.reduce((sum, { payload }) => sum + (payload?.length ?? 0), 0);
    if (!edge || (filter.newestFirst && edge.seq <= floor) || rows.length >= filter.limit || bytes > MAX_PAGE_BYTES)
      return rows;
    after = edge.seq;
  }
}

/** The entries from one place to another that match, in the filter's order. */
export function matchesBetween(store: Store, filter: AuditFilter, first: number, last: number): Promise<WholeEntry[]> {
  const between = selectEntries(store).where('entry.seq', '>=', first).where('entry.seq', '<=', last);
  const ordered = between.where(matches(filter)).orderBy('entry.seq', filter.newestFirst ? 'desc' : 'asc');
  return readPage(ordered.limit(filter.limit));
}

export function parsePayload(payload: string | null): { message: string } & Record<string, unknown> {
  try {
    const parsed = JSON.parse(payload ?? '');
    return { ...parsed, message: String(parsed.message) };
  } catch {
    return { message: '(the payload is missing or damaged)' };
  }
}

export function recordOf(row: WholeEntry): AuditRecord {
  const { payload, erased_by: erasedBy } = readErasure(row);
  const { message, ...details } = erasedBy ? { message: `(erased: see entry ${erasedBy})` } : parsePayload(payload);
  const { seq: id, at: atMs, type, project, sandbox, actor, hash } = row;
  return { id, atMs, type, project, sandbox, actor, message, details, hash, erasedBy };
}

export async function queryAudit(store: Store, filter: AuditFilter): Promise<AuditRecord[]> {
  return (await search(store, filter)).map(recordOf);
}
