import type { Transaction } from 'kysely';
import type { Logger } from '../../core/logger.ts';
import { FIGURES, type Figures, type UsageKey } from '../../store/ledger-tables.ts';
import type { Store } from '../../store/store.ts';
import type { Tables } from '../../store/tables.ts';
import { SharedRun } from './shared-run.ts';

type Row = UsageKey & Figures;

/** One change to the books. All of it is in one commit. */
export interface Entry {
  charges?: (UsageKey & Partial<Figures>)[];
  /** The ids of reservations that are over. */
  closes?: string[];
  /** A meter's new mark, or none if it has ended. */
  meter?: { id: string; mark: string | undefined };
}

const ZEROS = Object.fromEntries(FIGURES.map((figure) => [figure, 0])) as Figures;
const ROWS_PER_STATEMENT = 100;
/** A commit has the store to itself, and the readings of a large cluster would keep it for seconds. */
const LAZY_PER_COMMIT = 100;
const LAZY_MS = 100;
const RETRY_MS = 1000;

export const dayOf = (ms: number): string => new Date(ms).toISOString().slice(0, 10);

/** Writes charges, many to a commit. What cannot be written is kept and tried again. */
export class Books {
  readonly #store: Store;
  readonly #log: Logger;
  #entries: Entry[] = [];
  readonly #lazy: Entry[] = [];
  #lazyTaken = 0;
  readonly #writer = new SharedRun(() => this.#write());
  #timer: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(store: Store, log: Logger) {
    this.#store = store;
    this.#log = log;
  }

  enter(entry: Entry): void {
    this.#entries.push(entry);
    this.#flushUnasked();
  }

  enterLazily(entry: Entry): void {
    this.#lazy.push(entry);
    this.#flushIn(LAZY_MS);
  }

  /** Resolves when all that was entered has been committed, though perhaps not all that was entered lazily. */
  flush(): Promise<void> {
    return this.#writer.run();
  }

  async flushAll(): Promise<void> {
    const wanted = this.#lazyTaken + this.#lazy.length;
    do await this.flush();
    while (this.#lazyTaken < wanted);
    // Another's run may have taken the last of them.
    await this.flush();
  }

  /** A call that ends after this is found open by the next server. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    await this.flushAll();
    await this.#store.sync();
  }

  #flushIn(ms: number): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.#flushUnasked();
    }, ms).unref();
  }

  #flushUnasked(): void {
    if (this.#isClosed || this.#writer.isDue) return;
    this.flush().catch((error) => this.#log('usage was not stored, and is tried again', error));
  }

  async #write(): Promise<void> {
    const lazy = this.#lazy.splice(0, LAZY_PER_COMMIT);
    this.#lazyTaken += lazy.length;
    const entries = [...this.#entries.splice(0), ...lazy];
    if (entries.length === 0) return;
    try {
      await this.#store.db.transaction().execute((tx) => write(tx, entries));
    } catch (error) {
      this.#entries = [merged(entries), ...lastMarks(entries).map((meter) => ({ meter })), ...this.#entries];
      this.#flushIn(RETRY_MS);
      throw error;
    }
    if (this.#lazy.length >= LAZY_PER_COMMIT) setImmediate(() => this.#flushUnasked());
    else if (this.#lazy.length > 0) this.#flushIn(LAZY_MS);
  }
}

function summed(charges: (UsageKey & Partial<Figures>)[]): Row[] {
  const rows = new Map<string, Row>();
  for (const charge of charges) {
    const { project, session, day, model } = charge;
    const key = `${project} ${session} ${day} ${model}`;
    const row = rows.get(key) ?? { project, session, day, model, ...ZEROS };
    for (const figure of FIGURES) row[figure] += charge[figure] ?? 0;
    rows.set(key, row);
  }
  return [...rows.values()];
}

function merged(entries: Entry[]): { charges: Row[]; closes: string[] } {
  return {
    charges: summed(entries.flatMap(({ charges }) => charges ?? [])),
    closes: entries.flatMap(({ closes }) => closes ?? []),
  };
}

function lastMarks(entries: Entry[]): NonNullable<Entry['meter']>[] {
  return [...new Map(entries.flatMap(({ meter }) => (meter ? [[meter.id, meter] as const] : []))).values()];
}

function* batches<T>(items: T[]): Generator<T[]> {
  for (let at = 0; at < items.length; at += ROWS_PER_STATEMENT) yield items.slice(at, at + ROWS_PER_STATEMENT);
}

async function write(tx: Transaction<Tables>, entries: Entry[]): Promise<void> {
  const { charges, closes } = merged(entries);
  const meters = lastMarks(entries);
  await addTo(tx, 'session_usage', charges);
  await addTo(tx, 'project_usage', summed(charges.map((row) => ({ ...row, session: '' }))));
  for (const ids of batches(closes)) await tx.deleteFrom('reservations').where('id', 'in', ids).execute();
  for (const ids of batches(meters.map(({ id }) => id)))
    await tx.deleteFrom('meter_marks').where('id', 'in', ids).execute();
  for (const rows of batches(meters.flatMap(({ id, mark }) => (mark ? { id, mark } : []))))
    await tx.insertInto('meter_marks').values(rows).execute();
}

async function addTo(tx: Transaction<Tables>, table: 'session_usage' | 'project_usage', all: Row[]): Promise<void> {
  for (const rows of batches(all))
    await tx
      .insertInto(table)
      .values(rows)
      .onConflict((conflict) =>
        conflict
          .columns(['project', 'session', 'day', 'model'])
          .doUpdateSet((eb) =>
            Object.fromEntries(FIGURES.map((name) => [name, eb(`${table}.${name}`, '+', eb.ref(`excluded.${name}`))])),
          ),
      )
      .execute();
}
