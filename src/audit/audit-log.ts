import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import type { Insert, Store } from '../store/store.ts';
import { EMPTY_CHAIN, type Head, hashEntry, hashPayload, WRITER } from './chain.ts';
import type { AuditEvent } from './event.ts';
import { readSavedHead, saveHead } from './head-file.ts';
import { Repeats } from './repeats.ts';

const SYNC_INTERVAL_MS = 500;
const MAX_BATCH = 500;

interface Pending {
  event: AuditEvent;
  at: number;
  resolve(): void;
  reject(error: Error): void;
}

/** Appends to the hash chain. Await `record` before the action: what cannot be recorded is thereby denied. */
export class AuditLog {
  readonly #store: Store;
  readonly #headPath: string;
  readonly #log: Logger;
  readonly #repeats = new Repeats((event) => this.note(event));
  readonly #pending: Pending[] = [];
  readonly #timer = setInterval(() => this.#tick(), SYNC_INTERVAL_MS).unref();
  readonly #subscribers = new Set<(event: AuditEvent) => void>();
  #head: Head;
  #syncedSeq: number;
  #tidiedSeq = 0;
  #writing: Promise<void> | undefined;

  static async open(store: Store, headPath: string, log: Logger): Promise<AuditLog> {
    const entries = store.db.selectFrom('audit_entries').select(['seq', 'hash']).where('writer', '=', WRITER);
    const last = await entries.orderBy('seq', 'desc').limit(1).executeTakeFirst();
    const saved = readSavedHead(headPath);
    const atSaved = saved && ((await entries.where('seq', '=', saved.seq).executeTakeFirst()) ?? EMPTY_CHAIN);
    let head = last ?? EMPTY_CHAIN;
    // Going on from a log that was cut or rewritten would hide that. These leave a break that never heals.
    if (saved && saved.seq >= head.seq) head = saved;
    else if (last && (!saved || saved.hash !== atSaved?.hash)) head = { seq: last.seq + 1, hash: last.hash };
    if (!saved) saveHead(headPath, head);
    if (head.seq !== (last?.seq ?? 0))
      log('the audit log or its head file has been changed. Run "stockade audit verify"');
    return new AuditLog(store, headPath, log, head);
  }

  private constructor(store: Store, headPath: string, log: Logger, head: Head) {
    this.#store = store;
    this.#headPath = headPath;
    this.#log = log;
    this.#head = head;
    this.#syncedSeq = head.seq;
  }

  get head(): Head {
    return this.#head;
  }

  /** Tells of each event once it is committed. Gives the function that stops that. */
  subscribe(subscriber: (event: AuditEvent) => void): () => void {
    this.#subscribers.add(subscriber);
    return () => void this.#subscribers.delete(subscriber);
  }

  /** Resolves when the event is committed, which survives `kill -9`. It is on disk within a second. */
  record(event: AuditEvent): Promise<void> {
    const committed = this.#enqueue(event);
    this.#writing ??= this.#drain();
    return committed;
  }

  /** For admin changes: resolves when the event is on disk. */
  async recordDurably(event: AuditEvent): Promise<void> {
    await this.record(event);
    await this.#sync();
  }

  /** For what has already happened, and so cannot be denied. */
  note(event: AuditEvent): void {
    this.noteLazily(event);
    this.#writing ??= this.#drain();
  }

  /** Like `note`, but it shares the next commit, which is at most half a second away. */
  noteLazily(event: AuditEvent): void {
    this.#enqueue(event).catch((error) => this.#log(`"${event.type}" is missing from the audit log`, error));
  }

  /** For what can come in floods. Past `allowance` of a kind in ten seconds, events are counted and not written. */
  async recordRepeatable(event: AuditEvent, kind: string, allowance: number): Promise<void> {
    if (this.#repeats.admit(event, kind, allowance)) await this.record(event);
  }

  /** Like `recordRepeatable`, for what has already happened. */
  noteRepeatable(event: AuditEvent, kind: string, allowance: number): void {
    if (this.#repeats.admit(event, kind, allowance)) this.note(event);
  }

  /** Resolves when all that has been recorded or noted so far can be read. */
  async committed(): Promise<void> {
    if (this.#pending.length > 0) this.#writing ??= this.#drain();
    await this.#writing;
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#repeats.flush();
    await this.committed();
    await this.#sync();
  }

  #enqueue(event: AuditEvent): Promise<void> {
    return new Promise((resolve, reject) => this.#pending.push({ event, at: Date.now(), resolve, reject }));
  }

  async #drain(): Promise<void> {
    // Events of one turn share a commit.
    await undefined;
    while (this.#pending.length > 0) {
      const batch = this.#pending.splice(0, MAX_BATCH);
      try {
        await this.#append(batch);
        for (const { resolve } of batch) resolve();
      } catch (cause) {
        const message = `This was refused because it cannot be recorded in the audit log: ${StockadeError.from(cause).message}`;
        const error = new StockadeError('unavailable', message, {
          hint: 'Check the disk of the data directory.',
          cause,
        });
        for (const { reject } of batch) reject(error);
        continue;
      }
      for (const { event } of batch) for (const subscriber of this.#subscribers) subscriber(event);
    }
    this.#writing = undefined;
  }

  async #append(batch: Pending[]): Promise<void> {
    let head = this.#head;
    const rows = batch.flatMap(({ at, event }): Insert[] => {
      const { type, project = null, sandbox = null, actor = null, message, details } = event;
      const key = { writer: WRITER, seq: head.seq + 1 };
      const salt = randomHex(32);
      const payload = JSON.stringify({ ...details, message });
      const entry = { ...key, at, type, project, sandbox, actor, payload_hash: hashPayload(salt, payload) };
      head = { seq: key.seq, hash: hashEntry(head.hash, entry) };
      return [
        { table: 'audit_entries', row: { ...entry, hash: head.hash } },
        { table: 'audit_payloads', row: { ...key, salt, payload } },
      ];
    });
    await this.#store.insertAll(rows);
    this.#head = head;
  }

  /** The head file follows the sync, so a power cut never leaves it ahead of the database. */
  async #sync(): Promise<void> {
    const head = this.#head;
    await this.#store.sync();
    if (head.seq <= this.#syncedSeq) return;
    this.#syncedSeq = head.seq;
    saveHead(this.#headPath, head);
  }

  #tick(): void {
    this.#repeats.flushIfDue();
    const work = async (): Promise<void> => {
      await this.committed();
      if (this.#head.seq > this.#syncedSeq) return this.#sync();
      if (this.#tidiedSeq !== this.#head.seq) this.#store.tidy();
      this.#tidiedSeq = this.#head.seq;
    };
    work().catch((error) => this.#log('the audit log cannot be synced', error));
  }
}
