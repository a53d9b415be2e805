import { CompiledQuery, type DatabaseConnection, type Driver, type Kysely, type QueryResult } from 'kysely';
import type pg from 'pg';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import { kyselyOver, resultOf, type Statement, statementOf } from './postgres-dialect.ts';
import type { Tables } from './tables.ts';

/**
 * The session's own commits do not wait for the disk. This one does, and for any synchronous standby, and so for all
 * before it in the log. The message is there because a commit that has logged nothing waits for nothing.
 */
const FLUSH: Statement = {
  text: "select set_config('synchronous_commit', 'on', true), pg_logical_emit_message(true, 'stockade', '')",
  values: [],
};

/** It is never sent. A driver cannot otherwise tell who wants a connection for more than one statement. */
const HOLD = CompiledQuery.raw('hold');

const MAX_PREPARED = 512;
/** Longer lists come in too many lengths to be worth preparing. */
const MAX_PREPARED_VALUES = 32;
const MAX_GROUP = 256;

interface Waiting {
  statement: Statement;
  settle(result: Promise<pg.QueryResult>): void;
}

const bare = (text: string): Statement => ({ text, values: [] });

/**
 * Runs statements on one connection, and answers them, in the order in which they came. Those that come while others are
 * under way are sent together and share one wait for the disk. Each still commits or fails by itself.
 */
export class PostgresWriter implements Driver {
  readonly #client: pg.Client;
  readonly #onBroken: (error: Error) => void;
  readonly #turns = new Semaphore(1);
  readonly #names = new Map<string, string>();
  /** How each connection that has PostgreSQL to itself ends its turn. */
  readonly #holders = new Map<DatabaseConnection, () => void>();
  #gathering: Waiting[] | undefined;
  #isInTransaction = false;

  /** `onBroken` hears that nobody knows what was committed, before any caller does. */
  constructor(client: pg.Client, onBroken: (error: Error) => void) {
    this.#client = client;
    this.#onBroken = onBroken;
  }

  /** As with SQLite, `connection()` keeps everyone else waiting. */
  kysely(): Kysely<Tables> {
    const db = kyselyOver(this);
    const plain = db.connection();
    const holding = db.connection();
    holding.execute = (use) => plain.execute((own) => own.executeQuery(HOLD).then(() => use(own)));
    return Object.assign(db, { connection: () => holding });
  }

  #run(statement: Statement): Promise<pg.QueryResult> {
    return new Promise((settle) => {
      if (this.#gathering && this.#gathering.length < MAX_GROUP)
        return void this.#gathering.push({ statement, settle });
      const group = [{ statement, settle }];
      this.#gathering = group;
      void this.#turns.run(() => {
        if (this.#gathering === group) this.#gathering = undefined;
        return this.#runGroup(group);
      });
    });
  }

  async init(): Promise<void> {}

  async acquireConnection(): Promise<DatabaseConnection> {
    const executeQuery = async <Row>(query: CompiledQuery): Promise<QueryResult<Row>> => {
      if (query.sql === HOLD.sql) return this.#hold(connection);
      const statement = statementOf(query);
      if (!this.#holders.has(connection)) return resultOf(await this.#run(statement));
      return resultOf(await (this.#isInTransaction ? this.#send(statement) : this.#runNow(statement)));
    };
    const connection: DatabaseConnection = {
      executeQuery,
      async *streamQuery(query) {
        yield await executeQuery(query);
      },
    };
    return connection;
  }

  async beginTransaction(connection: DatabaseConnection): Promise<void> {
    await this.#hold(connection);
    this.#isInTransaction = true;
    this.#send(bare('begin')).catch(this.#onBroken);
  }

  async commitTransaction(): Promise<void> {
    this.#isInTransaction = false;
    if ((await this.#runNow(bare('commit'))).command !== 'COMMIT')
      throw new StockadeError('internal', 'A transaction was rolled back, because one of its statements had failed');
  }

  async rollbackTransaction(): Promise<void> {
    if (!this.#isInTransaction) return;
    this.#isInTransaction = false;
    await this.#send(bare('rollback')).catch(this.#onBroken);
  }

  async releaseConnection(connection: DatabaseConnection): Promise<void> {
    this.#holders.get(connection)?.();
    this.#holders.delete(connection);
  }

  /** Resolves when all that came before is on disk. */
  destroy(): Promise<void> {
    return this.#turns.run(async () => {});
  }

  /** Until it is released. */
  async #hold(connection: DatabaseConnection): Promise<QueryResult<never>> {
    if (!this.#holders.has(connection)) {
      this.#gathering = undefined;
      const release = await new Promise<() => void>((begin) => this.#turns.run(() => new Promise<void>(begin)));
      this.#holders.set(connection, release);
    }
    return { rows: [] };
  }

  #runNow(statement: Statement): Promise<pg.QueryResult> {
    return new Promise((settle) => this.#runGroup([{ statement, settle }]));
  }

  /** A read waits for the disk too, since it may have seen a write of its group. */
  async #runGroup(group: Waiting[]): Promise<void> {
    const { stream } = this.#client.connection;
    stream.cork();
    const results = group.map(({ statement }) => this.#send(statement));
    const hasWrites = group.some(({ statement }) => !/^\s*select\b/.test(statement.text));
    const flushed = hasWrites ? this.#send(FLUSH) : undefined;
    stream.uncork();
    flushed?.catch(this.#onBroken);
    await Promise.allSettled([...results, flushed]);
    for (const [index, result] of results.entries())
      group[index]?.settle(Promise.all([result, flushed]).then(() => result));
  }

  #send({ text, values }: Statement): Promise<pg.QueryResult> {
    const isWorthPreparing = text === FLUSH.text || (values.length > 0 && values.length <= MAX_PREPARED_VALUES);
    if (isWorthPreparing && !this.#names.has(text) && this.#names.size < MAX_PREPARED)
      this.#names.set(text, `s${this.#names.size}`);
    return this.#client.query({ text, values, name: this.#names.get(text) });
  }
}
