import pg from 'pg';
import { StockadeError } from '../core/errors.ts';
import { fromPostgresText } from './postgres-text.ts';

/** PostgreSQL ends a session that has been silent for this long, and so frees its lock. */
export const SILENCE_MS = 10_000;
/** The first with `idle_session_timeout`. */
const OLDEST_VERSION = 14;
const CONNECT_MS = 5000;

const SETTINGS = {
  idle_session_timeout: SILENCE_MS,
  idle_in_transaction_session_timeout: SILENCE_MS,
  tcp_user_timeout: SILENCE_MS,
  statement_timeout: 0,
  lock_timeout: 0,
  default_transaction_isolation: 'read committed',
  // The queries are written to walk indexes, as in SQLite. A table may grow faster than its statistics, or a kept plan.
  enable_seqscan: 'off',
  enable_bitmapscan: 'off',
  enable_hashjoin: 'off',
  enable_mergejoin: 'off',
  jit: 'off',
};

const { INT8, NUMERIC, TEXT } = pg.types.builtins;
const types = new pg.TypeOverrides();
types.setTypeParser(INT8, Number);
types.setTypeParser(NUMERIC, Number);
types.setTypeParser(TEXT, fromPostgresText);

export interface Facts {
  version: number;
  pid: number;
  isStandby: boolean;
  fsync: string;
  encoding: string;
}

const FACTS = `select current_setting('server_version_num')::int / 10000 as version, pg_backend_pid() as pid,
  pg_is_in_recovery() as "isStandby", current_setting('fsync') as fsync, current_setting('server_encoding') as encoding`;

/** A pooler greets its client with a process id of its own making. */
export function requireFit({ version, pid, isStandby, fsync, encoding }: Facts, greetedAs: unknown): void {
  const refuse = (problem: string, hint: string): never => {
    throw new StockadeError('unsupported', problem, { hint });
  };
  if (version < OLDEST_VERSION) refuse(`PostgreSQL ${version} is too old`, `Use ${OLDEST_VERSION} or later.`);
  if (pid !== greetedAs)
    refuse(
      "The database's URL leads to a connection pooler, which may hand the leader's lock to another client",
      'Give the address of PostgreSQL itself.',
    );
  if (isStandby) refuse("The database's URL leads to a standby", 'Give the address of the primary.');
  if (fsync !== 'on') refuse('PostgreSQL runs with fsync off, and may lose what it has committed', 'Turn fsync on.');
  if (encoding !== 'UTF8') refuse(`The database's encoding is ${encoding}`, "Create it with ENCODING 'UTF8'.");
}

/** The parser takes much for a URL, and would then quote parts of the password as the host or the database. */
function clientFor(url: string): pg.Client {
  const hint = 'Write it as postgres://user:password@host:5432/database, with "@/?#" in the password percent-encoded.';
  if (!/^postgres(ql)?:\/\/[^/?#]*([/?][^@#]*)?$/.test(url) || !URL.canParse(url.replace('@/', '@host/')))
    throw new StockadeError('invalid_argument', "The database's URL is not valid", { hint });
  try {
    const options = { pipeline: true, keepAlive: true, keepAliveInitialDelayMillis: SILENCE_MS, types };
    return new pg.Client({ connectionString: url, fallback_application_name: 'stockade', ...options });
  } catch (error) {
    throw new StockadeError('invalid_argument', `The database's URL cannot be used: ${(error as Error).message}`);
  }
}

/** Only what may pass by itself is `unavailable`. */
export function explain(error: unknown): StockadeError {
  if (error instanceof StockadeError) return error;
  const { code = '', message } = error as NodeJS.ErrnoException;
  const refused = (hint: string) =>
    new StockadeError('invalid_argument', `PostgreSQL cannot be used: ${message}`, { hint });
  if (error instanceof pg.DatabaseError) {
    if (code.startsWith('28'))
      return refused('Check the user, the password and "sslmode" in the URL, and pg_hba.conf.');
    if (code === '3D000') return refused('Create the database, or correct its name in the URL.');
    if (code === '42501') return refused('Make the user the owner of the database.');
    // The classes of connections, resources and shutdowns.
    if (!/^(08|53|57)/.test(code)) return StockadeError.from(error);
  } else if (/certificate|SSL/.test(message)) {
    return refused('For TLS, end the URL with "?sslmode=verify-full&sslrootcert=FILE", the file of the server\'s CA.');
  } else if (message.startsWith('SASL')) return refused('Check the password in the URL.');
  return new StockadeError('unavailable', `PostgreSQL cannot be reached: ${message || code}`);
}

/** Ends it without a word, since nobody may be listening. What waits for an answer fails. */
export const hangUp = (client: pg.Client): void => void client.connection.stream.destroy();

/** Hangs up unless `work` is done in time. */
export async function within<T>(client: pg.Client, ms: number, work: Promise<T>): Promise<T> {
  const timer = setTimeout(() => client.connection.stream.destroy(new Error(`no answer in ${ms / 1000} s`)), ms);
  return work.finally(() => clearTimeout(timer));
}

export async function openSession(url: string, settings: Record<string, string | number> = {}): Promise<pg.Client> {
  const client = clientFor(url);
  // The queries fail with the same error.
  client.on('error', () => {});
  const setUp = async (): Promise<void> => {
    await client.connect();
    requireFit((await client.query(FACTS)).rows[0], 'processID' in client && client.processID);
    const all = Object.entries({ ...SETTINGS, ...settings });
    await client.query(all.map(([name, value]) => `set ${name} = '${value}'`).join(';'));
  };
  try {
    await within(client, CONNECT_MS, setUp());
    return client;
  } catch (error) {
    hangUp(client);
    throw explain(error);
  }
}
