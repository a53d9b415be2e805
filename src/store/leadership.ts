import { setTimeout as sleep } from 'node:timers/promises';
import { sql } from 'kysely';
import type pg from 'pg';
import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import { migrate } from './migrations.ts';
import { type LockedSession, postgresStore } from './postgres.ts';
import { explain, hangUp, openSession, SILENCE_MS, within } from './postgres-session.ts';
import type { Store } from './store.ts';

export interface Leader {
  address: string;
  term: number;
}

export interface Leadership {
  /** Closing it hands the lead over. */
  store: Store;
  term: number;
  /** Resolves when the lock may be gone, and the store then fails all it is asked. It never resolves after `close`. */
  lost: Promise<Error>;
}

export interface Candidate {
  address: string;
  /** Ends the wait. It does nothing to one who leads already. */
  signal?: AbortSignal;
  /** Hears why PostgreSQL cannot be reached, once for each reason. */
  log?: Logger;
  /** Tests shorten it. */
  silenceMs?: number;
}

/** An advisory lock belongs to one database. The number is "STKD". */
const LOCK = 0x53_54_4b_44;
const HOLDER = `select pid from pg_locks where locktype = 'advisory' and granted and (classid, objid, objsubid) = (0, ${LOCK}, 1)
  and database = (select oid from pg_database where datname = current_database())`;
/** No timeout of PostgreSQL's ends a session whose client froze half-way through a message or a reply. */
const EVICT = `select pg_terminate_backend(pid) from pg_stat_activity where pid in (${HOLDER})
  and wait_event_type = 'Client' and state_change < clock_timestamp() - $1 * interval '1 ms'`;
const LEADER = `select address, term from leader where pid in (${HOLDER})`;
const UNDEFINED_TABLE = '42P01';

const POLL_MS = 100;
const POLLS_PER_EVICTION = 10;
const RETRY_MS = 250;
const ANSWER_MS = 5000;
/** A leader gives up after this share of the silence that costs it the lock. */
const PATIENCE = 0.8;
const BEATS_PER_SILENCE = 20;

/** It asks again and again, because a statement that waited for the lock would keep VACUUM from all dead rows. */
async function awaitLock(client: pg.Client, silenceMs: number, signal: AbortSignal | undefined): Promise<void> {
  for (let polls = 1; ; polls++) {
    const { rows } = await within(client, ANSWER_MS, client.query(`select pg_try_advisory_lock(${LOCK}) as "isOurs"`));
    signal?.throwIfAborted();
    if (rows[0].isOurs) return;
    if (polls % POLLS_PER_EVICTION === 0) await within(client, ANSWER_MS, client.query(EVICT, [silenceMs]));
    await sleep(POLL_MS, undefined, { signal });
  }
}

/** Keeps the session from falling silent. The lock is certain only for a time from when an answered beat was sent. */
function hold(client: pg.Client, silenceMs: number): LockedSession & { lost: Promise<Error>; watch(): Promise<void> } {
  let tell: ((error: Error) => void) | undefined;
  let deadline: NodeJS.Timeout | undefined;
  let isWatched = false;
  const lost = new Promise<Error>((resolve) => (tell = resolve));
  const patienceMs = silenceMs * PATIENCE;
  const stop = (): void => {
    tell = undefined;
    clearInterval(beats);
    clearTimeout(deadline);
  };
  const abandon = (cause: Error): void => {
    tell?.(new StockadeError('unavailable', `The connection that holds the leader's lock is lost: ${cause.message}`));
    stop();
    hangUp(client);
  };
  const beat = async (): Promise<void> => {
    const giveUpAt = performance.now() + patienceMs;
    // An empty query is answered even in a transaction that has failed.
    await client.query(';');
    clearTimeout(deadline);
    const giveUp = (): void => abandon(new Error(`no answer from PostgreSQL in ${patienceMs / 1000} s`));
    if (tell && isWatched) deadline = setTimeout(giveUp, giveUpAt - performance.now());
  };
  const beats = setInterval(() => beat().catch(abandon), silenceMs / BEATS_PER_SILENCE);
  client.on('error', abandon);
  return {
    client,
    lost,
    abandon,
    watch() {
      isWatched = true;
      return within(client, patienceMs, beat());
    },
    close() {
      stop();
      return within(client, ANSWER_MS, client.end());
    },
  };
}

async function raiseTerm({ db }: Store, address: string): Promise<number> {
  await sql`create table if not exists leader (
    only_row boolean primary key default true check (only_row), term bigint not null, address text not null, pid int not null
  )`.execute(db);
  const { rows } = await sql<Leader>`
    insert into leader (term, address, pid) values (1, ${address}, pg_backend_pid())
    on conflict (only_row) do update set term = leader.term + 1, address = excluded.address, pid = excluded.pid
    returning term
  `.execute(db);
  return (rows[0] as Leader).term;
}

async function tryToLead(url: string, { address, signal, silenceMs = SILENCE_MS }: Candidate): Promise<Leadership> {
  const timeouts = { idle_session_timeout: silenceMs, idle_in_transaction_session_timeout: silenceMs };
  // The writer waits for the disk itself, once for a group of commits.
  const client = await openSession(url, { ...timeouts, synchronous_commit: 'off' });
  try {
    await awaitLock(client, silenceMs, signal);
    const session = hold(client, silenceMs);
    const store = postgresStore(url, session);
    await migrate(store.db);
    const term = await raiseTerm(store, address);
    // Only now, since a migration may rightly leave the beats unanswered for long.
    await session.watch();
    return { store, term, lost: session.lost };
  } catch (error) {
    hangUp(client);
    throw explain(error);
  }
}

/** Waits for the lock, also while PostgreSQL is down, and then migrates. It fails for what waiting does not mend. */
export async function lead(url: string, candidate: Candidate): Promise<Leadership> {
  const { signal, log } = candidate;
  for (let told = ''; ; await sleep(RETRY_MS, undefined, { signal })) {
    try {
      return await tryToLead(url, candidate);
    } catch (error) {
      signal?.throwIfAborted();
      const { code, message } = StockadeError.from(error);
      if (code !== 'unavailable') throw error;
      if (message !== told) log?.(`${message}. Trying again`);
      told = message;
    }
  }
}

async function askForLeader(client: pg.Client): Promise<Leader | undefined> {
  try {
    return (await within(client, ANSWER_MS, client.query<Leader>({ text: LEADER, name: 'leader' }))).rows[0];
  } catch (error) {
    if ((error as pg.DatabaseError).code === UNDEFINED_TABLE) return undefined;
    throw error;
  }
}

/** Tells who leads, at first and at each change. Nobody does while PostgreSQL cannot be asked: `lead` says why. */
export function watchLeader(url: string, onLeader: (leader: Leader | undefined) => void, signal: AbortSignal): void {
  let told: number | undefined;
  const tell = (leader: Leader | undefined): void => {
    if (signal.aborted || told === (leader?.term ?? 0)) return;
    told = leader?.term ?? 0;
    onLeader(leader);
  };
  const watch = async (): Promise<void> => {
    const client = await openSession(url);
    try {
      for (; !signal.aborted; await sleep(POLL_MS)) tell(await askForLeader(client));
    } finally {
      hangUp(client);
    }
  };
  void (async () => {
    while (!signal.aborted) await watch().catch(() => sleep(RETRY_MS, tell(undefined)));
  })();
}
