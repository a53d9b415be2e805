import { CompiledQuery } from 'kysely';
import type pg from 'pg';
import { StockadeError } from '../core/errors.ts';
import { kyselyOver } from './postgres-dialect.ts';
import { PostgresReaders } from './postgres-readers.ts';
import { toPostgresText } from './postgres-text.ts';
import { PostgresWriter } from './postgres-writer.ts';
import type { Insert, Store } from './store.ts';

function asJson(value: unknown): unknown {
  if (typeof value === 'string') return toPostgresText(value);
  return value instanceof Uint8Array ? `\\x${Buffer.from(value).toString('hex')}` : value;
}

/** Each table's rows go as one value, so that the text is the same for any number of them, and is prepared once. */
function insertionOf(inserts: Insert[]): CompiledQuery {
  const shapes = new Map<string, { table: string; columns: string[]; rows: object[] }>();
  for (const { table, row } of inserts) {
    const columns = Object.keys(row);
    const key = `${table} ${columns}`;
    const shape = shapes.get(key) ?? { table, columns, rows: [] };
    shape.rows.push(Object.fromEntries(Object.entries(row).map(([column, value]) => [column, asJson(value)])));
    shapes.set(key, shape);
  }
  const parts = [...shapes.values()].map(({ table, columns }, index) => {
    const names = columns.map((column) => `"${column}"`);
    const rows = `json_populate_recordset(null::"${table}", $${index + 1})`;
    return `part${index} as (insert into "${table}" (${names}) select ${names} from ${rows})`;
  });
  const values = [...shapes.values()].map(({ rows }) => JSON.stringify(rows));
  return CompiledQuery.raw(`with ${parts} select`, values);
}

export interface LockedSession {
  /** It holds the leader's lock. */
  client: pg.Client;
  /** Gives the lead up, as in a crash. */
  abandon(error: Error): void;
  close(): Promise<void>;
}

/** All writes go through the session that holds the lock, so that whoever has lost the lock can write nothing. */
export function postgresStore(url: string, session: LockedSession): Store {
  const db = new PostgresWriter(session.client, session.abandon).kysely();
  const readers = new PostgresReaders(url);
  session.client.once('end', () => readers.destroy());
  return {
    engine: 'postgres',
    db,
    reader: kyselyOver(readers),
    async insertAll(rows) {
      if (rows.length > 0) await db.executeQuery(insertionOf(rows));
    },
    // A commit resolves only once it is on disk.
    async sync() {},
    tidy() {},
    async copyTo() {
      throw new StockadeError('unsupported', 'Stockade does not back up a PostgreSQL database', {
        hint: "Use pg_dump, or your provider's backups.",
      });
    },
    async close() {
      await db.destroy();
      await readers.destroy();
      await session.close();
    },
  };
}
