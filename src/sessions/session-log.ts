import { setTimeout as sleep } from 'node:timers/promises';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { type BytesKind, bytesFrame, jsonFrame } from '../core/frames.ts';
import type { Logger } from '../core/logger.ts';
import type { SessionNotice } from '../core/session-shapes.ts';
import { KiB } from '../core/units.ts';
import { decrypt, encrypt } from '../secrets/cipher.ts';
import type { Store } from '../store/store.ts';

export interface LogParts {
  store: Store;
  config: LiveConfig;
  log: Logger;
}

export interface Batch {
  start: number;
  position: number;
  frames: Buffer;
}

/** Together these keep one agent's output from holding up the database. */
const BATCH_BYTES = 128 * KiB;
const BATCH_INTERVAL_MS = 8;
const RETRY_MS = 1000;
const ROW_OVERHEAD_BYTES = 100;
const BATCHES_PER_READ = 16;

/**
 * A session's output and notices, in the database. Each batch says how much of the agent's output is in, so a restarted
 * server asks the guest for just the rest. Positions count stored bytes, and the oldest batches go past the limit.
 */
export class SessionLog {
  /** Of all that is written. */
  end = 0;
  readonly #parts: LogParts;
  readonly #session: string;
  readonly #key: string;
  readonly #onWrite: () => void;
  #source = { sandbox: '', taken: 0 };
  #pending: Buffer[] = [];
  #pendingBytes = 0;
  #writing: Promise<void> | undefined;
  #isClosed = false;

  constructor(parts: LogParts, session: string, key: string, onWrite: () => void) {
    this.#parts = parts;
    this.#session = session;
    this.#key = key;
    this.#onWrite = onWrite;
  }

  async load(): Promise<void> {
    const last = await this.#rows
      .select(['position', 'sandbox', 'taken'])
      .orderBy('position', 'desc')
      .limit(1)
      .executeTakeFirst();
    if (!last) return;
    this.end = last.position;
    this.#source = { sandbox: last.sandbox, taken: last.taken };
  }

  get bytes(): number {
    return Math.min(this.end, this.#parts.config.current.sessions.logBytes);
  }

  get unwrittenBytes(): number {
    return this.#pendingBytes;
  }

  get isFull(): boolean {
    return this.#pendingBytes >= BATCH_BYTES;
  }

  takenFrom(sandbox: string): number {
    return this.#source.sandbox === sandbox ? this.#source.taken : 0;
  }

  /** `taken` is how much the agent has written in that sandbox, with these bytes. */
  output(kind: BytesKind, bytes: Buffer, sandbox: string, taken: number): void {
    this.#source = { sandbox, taken };
    this.append(bytesFrame(kind, bytes));
  }

  notice(notice: SessionNotice): void {
    this.append(jsonFrame('message', notice));
  }

  append(frame: Buffer): void {
    this.#pending.push(frame);
    this.#pendingBytes += frame.length;
    this.#writing ??= this.#drain();
  }

  /** The next batches that end after a position. */
  async read(after: number): Promise<Batch[]> {
    const rows = await this.#rows
      .select(['start', 'position', 'sealed'])
      .where('position', '>', after)
      .orderBy('position')
      .limit(BATCHES_PER_READ)
      .execute();
    return rows.map(({ start, position, sealed }) => {
      const text = decrypt(this.#key, sealed, String(start));
      if (text === undefined) throw new StockadeError('internal', `The log of ${this.#session} is damaged`);
      return { start, position, frames: Buffer.from(text, 'latin1') };
    });
  }

  /** What cannot be written now is left to the next server, which gets the output from the guest. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#writing;
  }

  get #rows() {
    return this.#parts.store.db.selectFrom('session_output').where('session', '=', this.#session);
  }

  async #drain(): Promise<void> {
    while (this.#pending.length > 0) {
      try {
        await this.#write();
        await sleep(BATCH_INTERVAL_MS);
      } catch (error) {
        this.#parts.log(`the log of ${this.#session} was not written`, error);
        if (this.#isClosed) break;
        await sleep(RETRY_MS);
      }
    }
    this.#writing = undefined;
  }

  async #write(): Promise<void> {
    const { store, config } = this.#parts;
    const [session, start, count] = [this.#session, this.end, this.#pending.length];
    const frames = Buffer.concat(this.#pending);
    const sealed = encrypt(this.#key, frames.toString('latin1'), String(start));
    const position = start + sealed.length + ROW_OVERHEAD_BYTES;
    await store.insertAll([{ table: 'session_output', row: { session, start, position, ...this.#source, sealed } }]);
    this.#pending = this.#pending.slice(count);
    this.#pendingBytes -= frames.length;
    this.end = position;
    this.#onWrite();
    const oldest = position - config.current.sessions.logBytes;
    if (oldest > 0)
      await store.db
        .deleteFrom('session_output')
        .where('session', '=', session)
        .where('position', '<', oldest)
        .execute();
  }
}
