import type { DatabaseConnection, Driver } from 'kysely';
import type pg from 'pg';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import { resultOf, statementOf } from './postgres-dialect.ts';
import { hangUp, openSession, SILENCE_MS } from './postgres-session.ts';

const SIZE = 3;
const SETTINGS = { default_transaction_read_only: 'on', statement_timeout: 60_000 };

const refuseTransaction = (): Promise<void> =>
  Promise.reject(new StockadeError('internal', 'A transaction needs the connection that writes'));

/** A few connections that cannot write, opened on demand, so that a long read holds up no write. */
export class PostgresReaders implements Driver {
  readonly #url: string;
  readonly #places = new Semaphore(SIZE);
  readonly #open = new Set<pg.Client>();
  readonly #idle: { client: pg.Client; sinceMs: number }[] = [];
  readonly #releases = new Map<DatabaseConnection, () => void>();
  #isClosed = false;

  beginTransaction = refuseTransaction;
  commitTransaction = refuseTransaction;
  rollbackTransaction = refuseTransaction;

  constructor(url: string) {
    this.#url = url;
  }

  async init(): Promise<void> {}

  acquireConnection(): Promise<DatabaseConnection> {
    return new Promise((resolve, reject) => {
      const lend = async (): Promise<void> => {
        const client = await this.#take();
        const connection = connectionOver(client);
        await new Promise<void>((release) => {
          this.#releases.set(connection, release);
          resolve(connection);
        });
        this.#idle.push({ client, sinceMs: performance.now() });
      };
      this.#places.run(lend).catch(reject);
    });
  }

  async releaseConnection(connection: DatabaseConnection): Promise<void> {
    this.#releases.get(connection)?.();
    this.#releases.delete(connection);
  }

  async destroy(): Promise<void> {
    this.#isClosed = true;
    for (const client of this.#open) hangUp(client);
  }

  async #take(): Promise<pg.Client> {
    for (let idle = this.#idle.pop(); idle; idle = this.#idle.pop()) {
      // PostgreSQL may be just about to end one that has been idle for longer.
      if (this.#open.has(idle.client) && performance.now() - idle.sinceMs < SILENCE_MS / 2) return idle.client;
      void idle.client.end();
    }
    const client = this.#isClosed ? undefined : await openSession(this.#url, SETTINGS);
    if (!client || this.#isClosed) {
      void client?.end();
      throw new StockadeError('unavailable', 'The database is closed');
    }
    const forget = (): boolean => this.#open.delete(client);
    this.#open.add(client.on('error', forget).on('end', forget));
    return client;
  }
}

function connectionOver(client: pg.Client): DatabaseConnection {
  return {
    executeQuery: async (query) => resultOf(await client.query(statementOf(query))),
    async *streamQuery(query, chunkSize = 100) {
      const { text, values } = statementOf(query);
      const fetch = () => client.query(`fetch ${chunkSize} from page`);
      try {
        const declare = `declare page no scroll cursor for ${text}`;
        let [, , page] = await Promise.all([client.query('begin'), client.query(declare, values), fetch()]);
        for (; page.rows.length === chunkSize; page = await fetch()) yield resultOf(page);
        yield resultOf(page);
      } finally {
        client.query('rollback').catch(() => hangUp(client));
      }
    },
  };
}
