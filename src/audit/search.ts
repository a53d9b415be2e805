import { setImmediate as nextTurn } from 'node:timers/promises';
import { sql } from 'kysely';
import type { Logger } from '../core/logger.ts';
import type { Store } from '../store/store.ts';
import type { AuditLog } from './audit-log.ts';
import { type WholeEntry, WRITER } from './chain.ts';
import {
  type AuditFilter,
  type AuditRecord,
  MAX_PAGE_BYTES,
  matchesBetween,
  outermostEntry,
  queryAudit,
  recordOf,
} from './query.ts';
import { Sketch, type Stretch } from './sketch.ts';

const SPAN = 1024;
/** Of the newest four million entries, in 64MiB. Older ones are read. */
const MAX_SKETCHES = 4096;

export interface Found {
  records: AuditRecord[];
  /** What to give as `after` to go on. Unset: there is no more. */
  next?: number;
}

const spanOf = (seq: number): number => Math.floor(seq / SPAN);

/**
 * Searches the whole log, passing over the spans whose sketches rule a match out. An index in the database would slow
 * each recorded action, and keep what has been erased. So sketches are made in memory, from the first search on.
 */
export class AuditSearch {
  readonly #store: Store;
  readonly #audit: AuditLog;
  readonly #log: Logger;
  readonly #sketches = new Map<number, Sketch>();
  #sketching: Promise<void> | undefined;
  #isClosed = false;

  constructor(store: Store, audit: AuditLog, log: Logger) {
    this.#store = store;
    this.#audit = audit;
    this.#log = log;
  }

  /** After `withinMs` it gives what it has. */
  async find(filter: AuditFilter, withinMs = Infinity): Promise<Found> {
    const giveUpAt = performance.now() + withinMs;
    const { newestFirst, after, limit, fromMs } = filter;
    const floor = fromMs === undefined ? 0 : ((await this.#audit.checkpoints.markBefore(fromMs))?.seq ?? 0);
    if (filter.sandbox !== undefined) {
      const records = await queryAudit(this.#store, { ...filter, floor });
      return { records, next: records.at(-1)?.id };
    }
    let first = Math.max(floor + 1, (await outermostEntry(this.#store, 'asc'))?.seq ?? 1);
    let last = this.#audit.head.seq;
    if (after !== undefined && newestFirst) last = Math.min(last, after - 1);
    else if (after !== undefined) first = Math.max(first, after + 1);
    const mayMatch = Sketch.testFor(filter);
    const rows: WholeEntry[] = [];
    let next: number | undefined;
    while (first <= last && next === undefined) {
      const span = spanOf(newestFirst ? last : first);
      const [from, to] = [Math.max(first, span * SPAN), Math.min(last, (span + 1) * SPAN - 1)];
      if (newestFirst) last = from - 1;
      else first = to + 1;
      const sketch = this.#sketches.get(span);
      if (sketch && !mayMatch(sketch)) continue;
      rows.push(...(await matchesBetween(this.#store, { ...filter, limit: limit - rows.length }, from, to)));
      const bytes = rows.reduce((sum, { payload }) => sum + (payload?.length ?? 0), 0);
      if (rows.length >= limit || bytes > MAX_PAGE_BYTES) next = rows.at(-1)?.seq;
      else if (first <= last && performance.now() >= giveUpAt) next = newestFirst ? from : to;
      else await nextTurn();
    }
    void this.sketched();
    return { records: rows.map(recordOf), next };
  }

  /** Resolves when each whole span has a sketch. */
  sketched(): Promise<void> {
    this.#sketching ??= this.#sketchAll()
      .catch((error) => this.#log('the audit log cannot be indexed', error))
      .finally(() => (this.#sketching = undefined));
    return this.#sketching;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#sketching;
  }

  async #sketchAll(): Promise<void> {
    if (this.#isClosed) return;
    const newest = spanOf(this.#audit.head.seq + 1) - 1;
    const first = (await outermostEntry(this.#store, 'asc'))?.seq ?? 1;
    const oldest = Math.max(spanOf(first), newest - MAX_SKETCHES + 1);
    for (const span of this.#sketches.keys()) if (span < oldest) this.#sketches.delete(span);
    for (let span = newest; span >= oldest; span--) {
      if (this.#sketches.has(span)) continue;
      await nextTurn();
      if (this.#isClosed) return;
      this.#sketches.set(span, new Sketch(await this.#read(span)));
    }
  }

  async #read(span: number): Promise<Stretch> {
    const within = sql`where writer = ${WRITER} and seq between ${span * SPAN} and ${(span + 1) * SPAN - 1}`;
    const { engine, reader } = this.#store;
    const joined = (what: string) =>
      sql.raw(`coalesce(${engine === 'sqlite' ? `group_concat(${what})` : `string_agg(${what}, ',')`}, '')`);
    const { rows } = await sql<Stretch>`
      select min(at) as "fromMs", max(at) as "untilMs", ${joined('distinct type')} as type,
        ${joined('distinct project')} as project, ${joined('distinct actor')} as actor,
        case when (select coalesce(sum(octet_length(payload)), 0) from audit_payloads ${within}) <= ${MAX_PAGE_BYTES}
          then (select ${joined('payload')} from audit_payloads ${within}) end as text
      from audit_entries ${within}
    `.execute(reader);
    return rows[0] as Stretch;
  }
}
