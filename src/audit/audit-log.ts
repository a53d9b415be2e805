import { dirname } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import type { Insert, Store } from '../store/store.ts';
import { type Head, hashEntry, hashPayload, WRITER } from './chain.ts';
import { Checkpoints } from './checkpoints.ts';
import type { AuditEvent } from './event.ts';
import { type HeadKeeper, headFile } from './head-file.ts';
import { Repeats } from './repeats.ts';
import { resumeChain } from './resume.ts';
import { type KeySettings, loadSigningKey } from './signing-key.ts';

const SYNC_INTERVAL_MS = 500;
const MAX_BATCH = 500;

interface Pending {
  event: AuditEvent;
  at: number;
  resolve(): void;
  reject(error: Error): void;
}

type Subscriber = (event: AuditEvent, entry: { seq: number; at: number }) => void;

/** Appends to the hash chain. Await `record` before the action: what cannot be recorded is thereby denied. */
export class AuditLog {
  readonly checkpoints: Checkpoints;
  readonly #store: Store;
  readonly #log: Logger;
  readonly #repeats = new Repeats((event) => this.note(event));
  readonly #pending: Pending[] = [];
  readonly #timer = setInterval(() => this.#tick(), SYNC_INTERVAL_MS).unref();
  readonly #subscribers = new Set<Subscriber>();
  readonly #counters = new Set<(event: AuditEvent) => void>();
  #head: Head;
  #tidiedSeq = 0;
  #latest: Promise<void> | undefined;
  #writing: Promise<void> | undefined;

  /** `place` is the path of the head file, or another keeper of the head. With the latter, `keys` must have a signing key. */
  static async open(store: Store, place: string | HeadKeeper, log: Logger, keys: KeySettings = {}): Promise<AuditLog> {
    const keeper = typeof place === 'string' ? headFile(place) : place;
    const key = loadSigningKey(dirname(keeper.place), keys);
    const { head, signedBy } = await resumeChain(store, keeper, log, [key.publicText, ...(keys.formerKeys ?? [])]);
    const audit = new AuditLog(store, log, head, new Checkpoints(store, keeper, key, head));
    if (!signedBy) {
      audit.checkpoints.saveHead(head, { flush: true });
      await keeper.written();
    } else if (signedBy !== key.publicText) await audit.#takeOverFrom(signedBy);
    return audit;
  }

  private constructor(store: Store, log: Logger, head: Head, checkpoints: Checkpoints) {
    this.#store = store;
    this.#log = log;
    this.#head = head;
    this.checkpoints = checkpoints;
  }

  get head(): Head {
    return this.#head;
  }

  /** Tells of each event once it is committed. Gives the function that stops that. */
  subscribe(subscriber: Subscriber): () => void {
    this.#subscribers.add(subscriber);
    return () => void this.#subscribers.delete(subscriber);
  }

  /** Tells at once of each event of a flood that is only counted. Subscribers get the count later, as `repeats`. */
  subscribeToCounted(subscriber: (event: AuditEvent) => void): () => void {
    this.#counters.add(subscriber);
    return () => void this.#counters.delete(subscriber);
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
    if (this.#admit(event, kind, allowance)) await this.record(event);
  }

  /** Like `recordRepeatable`, for what has already happened. */
  noteRepeatable(event: AuditEvent, kind: string, allowance: number): void {
    if (this.#admit(event, kind, allowance)) this.note(event);
  }

  /** Resolves when all that has been recorded or noted so far can be read. */
  async committed(): Promise<void> {
    if (this.#pending.length > 0) this.#writing ??= this.#drain();
    await this.#latest?.catch(() => {});
  }

  /** Like `committed`, with the counts of these sandboxes' floods, which would quote them up to ten seconds later. */
  settle(sandboxes: ReadonlySet<string>): Promise<void> {
    this.#repeats.flushWhere(({ sandbox = '' }) => sandboxes.has(sandbox));
    return this.committed();
  }

  /** The head, once all up to it is on disk. Only that may leave the machine: a power cut must not take it back. */
  async durableHead(): Promise<Head> {
    await this.committed();
    if (this.#head.seq > this.checkpoints.savedHead.seq) await this.#sync();
    return this.checkpoints.savedHead;
  }

  /** Signs with the key of these settings from now on. */
  async useKey(keys: KeySettings): Promise<void> {
    const former = this.checkpoints.key.publicText;
    const key = loadSigningKey(dirname(this.checkpoints.keeper.place), keys);
    if (key.publicText !== former) await this.#takeOverFrom(former, key);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#repeats.flush();
    await this.committed();
    await this.#writing;
    await this.checkpoints.mark(this.#head).catch((error) => this.#log('the last checkpoint was not stored', error));
    await this.#sync();
    if (!this.#writing && this.#head.seq === this.checkpoints.savedHead.seq) this.checkpoints.seal();
  }

  async #takeOverFrom(former: string, key = this.checkpoints.key): Promise<void> {
    await this.checkpoints.takeOver(former, key, () => this.#head);
    const details = { former, key: key.publicText };
    await this.recordDurably({ type: 'audit.key', message: `The log is now signed with ${key.publicText}`, details });
  }

  #admit(event: AuditEvent, kind: string, allowance: number): boolean {
    if (this.#repeats.admit(event, kind, allowance)) return true;
    for (const counter of this.#counters) this.#tell(() => counter(event));
    return false;
  }

  /** A subscriber that throws must not stop the log. */
  #tell(call: () => void): void {
    try {
      call();
    } catch (error) {
      this.#log('a follower of the audit log failed', error);
    }
  }

  #enqueue(event: AuditEvent): Promise<void> {
    this.#latest = new Promise((resolve, reject) => this.#pending.push({ event, at: Date.now(), resolve, reject }));
    return this.#latest;
  }

  /** A lone event is committed at once. All that follow it in the same turn of the event loop share one commit. */
  async #drain(): Promise<void> {
    await undefined;
    for (; this.#pending.length > 0; await nextTurn()) {
      const batch = this.#pending.splice(0, MAX_BATCH);
      const first = this.#head.seq + 1;
      try {
        await this.#append(batch);
        for (const { resolve } of batch) resolve();
      } catch (cause) {
        const message = `This was refused because it cannot be recorded in the audit log: ${StockadeError.from(cause).message}`;
        const error = new StockadeError('unavailable', message, {
          hint: "Check the disk of the data directory, or a cluster's database.",
          cause,
        });
        for (const { reject } of batch) reject(error);
        continue;
      }
      for (const [index, { event, at }] of batch.entries())
        for (const subscriber of this.#subscribers) this.#tell(() => subscriber(event, { seq: first + index, at }));
    }
    this.#writing = undefined;
  }

  async #append(batch: Pending[]): Promise<void> {
    this.checkpoints.unseal();
    let head = this.#head;
    const rows: Insert[] = [];
    for (const { at, event } of batch) {
      const { type, project = null, sandbox = null, actor = null, message, details } = event;
      const seq = head.seq + 1;
      const salt = randomHex(32);
      const payload = JSON.stringify({ ...details, message });
      const payload_hash = hashPayload(salt, payload);
      const entry = { writer: WRITER, seq, at, type, project, sandbox, actor, payload_hash, hash: '' };
      entry.hash = hashEntry(head.hash, entry);
      head = { seq, hash: entry.hash };
      rows.push(
        { table: 'audit_entries', row: entry },
        { table: 'audit_payloads', row: { writer: WRITER, seq, salt, payload } },
      );
      const mark = this.checkpoints.markIfFull(head, Buffer.byteLength(payload));
      if (mark) rows.push(mark);
    }
    await this.#store.insertAll(rows);
    this.#head = head;
  }

  /** The head file follows the sync, so a power cut never leaves it ahead of the database. */
  async #sync(): Promise<void> {
    const head = this.#head;
    await this.#store.sync();
    if (head.seq > this.checkpoints.savedHead.seq) this.checkpoints.saveHead(head);
  }

  #tick(): void {
    this.#repeats.flushIfDue();
    const work = async (): Promise<void> => {
      await this.committed();
      if (this.#head.seq > this.checkpoints.savedHead.seq) await this.#sync();
      else if (this.#tidiedSeq !== this.#head.seq) {
        this.#store.tidy();
        this.#tidiedSeq = this.#head.seq;
      }
      await this.checkpoints.markIfOld(this.#head);
    };
    work().catch((error) => this.#log('the audit log cannot be synced', error));
  }
}
