import { setImmediate as nextTurn } from 'node:timers/promises';
import { sql } from 'kysely';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Store } from '../store/store.ts';
import type { AuditLog } from './audit-log.ts';
import { ERASURE, hashPayload, WRITER } from './chain.ts';
import { pause } from './pause.ts';
import { entriesOfType, parsePayload, payloadsOf } from './query.ts';
import { cursorOf, type SinkSettings } from './sink.ts';

export interface SandboxLog {
  project: string;
  sandbox: string;
}

/** What is left to erase of a log. */
export interface Erasable extends SandboxLog {
  entries: number;
  bytes: number;
  /** The place of the last of them. */
  through: number;
}

/** How many erasures are recorded before any is carried out, and so how many a crash can leave unfinished. */
const BATCH = 100;
const SINK_POLL_MS = 50;

/** Erases the payloads of sandboxes' entries. The entries stay, and one more for each sandbox says that they were erased. */
export class Eraser {
  readonly #store: Store;
  readonly #audit: AuditLog;
  readonly #sink: () => SinkSettings | undefined;
  readonly #turns = new Semaphore(1);
  #finishedSeq = 0;

  constructor(store: Store, audit: AuditLog, sink: () => SinkSettings | undefined) {
    this.#store = store;
    this.#audit = audit;
    this.#sink = sink;
  }

  /** Leaves out the logs that have nothing left. */
  async measure(logs: SandboxLog[]): Promise<Erasable[]> {
    await this.#audit.settle(new Set(logs.map(({ sandbox }) => sandbox)));
    const found: Erasable[] = [];
    const bySandbox = sql.raw(this.#store.engine === 'sqlite' ? 'indexed by audit_by_sandbox' : '');
    for (const { project, sandbox } of logs) {
      const { rows } = await sql<Omit<Erasable, keyof SandboxLog>>`
        select count(*) as entries, sum(octet_length(payload)) as bytes, max(seq) as through
        from audit_entries ${bySandbox} join audit_payloads using (writer, seq)
        where sandbox = ${sandbox} and writer = ${WRITER} and project = ${project} and type <> ${ERASURE} and salt <> ''
      `.execute(this.#store.reader);
      if (rows[0]?.entries) found.push({ project, sandbox, ...rows[0] });
      await nextTurn();
    }
    return found;
  }

  /** The text stays in the database's own log: in SQLite's, until `scrub`. `why` completes "… because". */
  async erase(logs: SandboxLog[], actor: string | undefined, why: string, sinkWaitMs: number): Promise<Erasable[]> {
    const erased: Erasable[] = [];
    for (let from = 0; from < logs.length; from += BATCH) {
      await this.#turns.run(async () => {
        await this.#finish();
        const batch = await this.measure(logs.slice(from, from + BATCH));
        await this.#awaitSink(Math.max(0, ...batch.map(({ through }) => through)), sinkWaitMs);
        const recorded = batch.map(({ project, sandbox, entries, through }) => {
          const message = `Erasing the sandbox's log up to entry ${through} because ${why}`;
          return this.#audit.record({ type: ERASURE, project, sandbox, actor, message, details: { entries, through } });
        });
        await Promise.all(recorded);
        await this.#audit.durableHead();
        await this.#finish();
        erased.push(...batch);
      });
    }
    return erased;
  }

  /** Carries out what a crash left recorded and not done. */
  recover(): Promise<void> {
    return this.#turns.run(() => this.#finish());
  }

  /** The sink is the copy that nobody here can take back, so it must not be possible to get ahead of it. */
  async #awaitSink(seq: number, waitMs: number): Promise<void> {
    for (const giveUpAt = performance.now() + waitMs; ; await pause(SINK_POLL_MS)) {
      const sink = this.#sink();
      if (!sink || ((await cursorOf(this.#store, sink))?.seq ?? 0) >= seq) return;
      if (performance.now() >= giveUpAt)
        throw new StockadeError(
          'unavailable',
          `Logs cannot be erased before the audit sink has taken them, up to entry ${seq}`,
          {
            hint: "Check the sink, of which the server's log tells, and try again.",
          },
        );
    }
  }

  async #finish(): Promise<void> {
    const latest = entriesOfType(this.#store, ERASURE).where('entry.seq', '>', this.#finishedSeq);
    const records = await latest.orderBy('entry.seq', 'desc').limit(BATCH).execute();
    for (const { seq, project, sandbox, payload } of records.reverse()) {
      const through = Math.min(Number(parsePayload(payload).through), seq);
      if (project && sandbox && through) await this.#blank({ project, sandbox }, through, seq);
      this.#finishedSeq = seq;
    }
  }

  /**
   * A row is shrunk where it lies, since deleting it would make SQLite move its neighbours and leave copies of them.
   * A payload that has been tampered with is left, for `verify` to go on finding.
   */
  async #blank(log: SandboxLog, through: number, erasure: number): Promise<void> {
    const blank = this.#store.db.updateTable('audit_payloads').set({ salt: '', payload: String(erasure) });
    for (let after: number | undefined = 0; after !== undefined && after < through; await nextTurn()) {
      const rows = await payloadsOf(this.#store, log, after);
      const places = rows
        .filter(({ seq, type }) => seq <= through && type !== ERASURE)
        .filter((row) => row.salt && hashPayload(row.salt, row.payload ?? '') === row.payload_hash)
        .map(({ seq }) => seq);
      if (places.length > 0) await blank.where('writer', '=', WRITER).where('seq', 'in', places).execute();
      after = rows.at(-1)?.seq as number | undefined;
    }
  }
}
