import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import type { Logger } from '../core/logger.ts';
import type { SessionNotice } from '../core/session-shapes.ts';
import { KiB } from '../core/units.ts';
import type { Watched } from '../core/watched.ts';
import { decrypt, encrypt } from '../secrets/cipher.ts';
import type { Store } from '../store/store.ts';
import type { Sandbox } from './sandbox.ts';

export interface LogParts {
  store: Store;
  log: Logger;
}

/** Gives a sandbox's denials and approvals, as frames. */
export interface Notices {
  follow(sandbox: Sandbox, holder: { write(frame: Buffer): void; writableLength: number }): void;
}

/** A session or a deployment. */
export interface LogOwner {
  id: string;
  key: string;
  maxBytes(): number;
}

export interface Reading {
  /** A position. A negative one counts from the end. */
  from: number;
  follow: boolean;
  signal: AbortSignal;
}

export interface Excerpt {
  frames: Buffer;
  /** Where to go on from. */
  position: number;
  /** What came before it is no longer kept. */
  skipped: boolean;
}

/** Together these keep one command's output from holding up the database. */
const BATCH_BYTES = 128 * KiB;
const BATCH_INTERVAL_MS = 8;
const RETRY_MS = 1000;
const ROW_OVERHEAD_BYTES = 100;
const BATCHES_PER_READ = 16;

/**
 * A kept command's output, and notices, in the database. Each batch says how much of the output is in, so a restarted
 * server asks the guest for just the rest. Positions count stored bytes, and the oldest batches go past the limit.
 */
export class OutputLog {
  /** Of all that is written. */
  end = 0;
  readonly #parts: LogParts;
  readonly #owner: LogOwner;
  readonly #changes: Watched;
  #source = { sandbox: '', taken: 0 };
  #pending: Buffer[] = [];
  #pendingBytes = 0;
  #writing: Promise<void> | undefined;
  #isClosed = false;

  /** Deletes the logs that a crash has left with no owner, of those whose ids begin with `prefix`. */
  static async sweep({ db }: Store, prefix: string, owners: string[]): Promise<void> {
    await db
      .deleteFrom('session_output')
      .where('session', '>', prefix)
      .where('session', '<', `${prefix}~`)
      .where('session', 'not in', ['', ...owners])
      .execute();
  }

  /** `changes` is told of each write. */
  constructor(parts: LogParts, owner: LogOwner, changes: Watched) {
    this.#parts = parts;
    this.#owner = owner;
    this.#changes = changes;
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
    return Math.min(this.end, this.#owner.maxBytes());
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

  /** `taken` is how much the command has written in that sandbox, with what is appended in the same turn. */
  mark(sandbox: string, taken: number): void {
    this.#source = { sandbox, taken };
  }

  /** Takes in a sandbox's notices, for as long as it lasts. */
  follow(notices: Notices, sandbox: Sandbox, onFrame?: (frame: Buffer) => void): void {
    const unwrittenBytes = (): number => this.#pendingBytes;
    notices.follow(sandbox, {
      write: (frame) => {
        this.append(frame);
        onFrame?.(frame);
      },
      get writableLength() {
        return unwrittenBytes();
      },
    });
  }

  notice(notice: SessionNotice): void {
    this.append(jsonFrame('message', notice));
  }

  append(frame: Buffer): void {
    this.#pending.push(frame);
    this.#pendingBytes += frame.length;
    this.#writing ??= this.#drain();
  }

  /** The first is empty. Readers share nothing but the database, so a slow one holds up nobody. */
  async *excerpts({ from, follow, signal }: Reading, isOver: () => boolean): AsyncGenerator<Excerpt> {
    const isWritten = (): boolean => this.#pendingBytes === 0;
    let at = from < 0 ? Math.max(this.end + from, 0) : Math.min(from, this.end);
    if (isOver()) await this.#changes.until(isWritten, signal);
    const last = follow ? Infinity : this.end;
    yield { frames: Buffer.alloc(0), position: at, skipped: false };
    while (at < last) {
      await this.#changes.until(() => this.end > at || (isOver() && isWritten()), signal);
      const batches = await this.#rows
        .select(['start', 'position', 'sealed'])
        .where('position', '>', at)
        .orderBy('position')
        .limit(BATCHES_PER_READ)
        .execute();
      if (batches.length === 0) return;
      for (const { start, position, sealed } of batches) {
        const text = decrypt(this.#owner.key, sealed, String(start));
        if (text === undefined) throw new StockadeError('internal', `The log of ${this.#owner.id} is damaged`);
        yield { frames: Buffer.from(text, 'latin1'), position, skipped: start > at };
        at = position;
      }
    }
  }

  /** What cannot be written now is left to the next server, which gets the output from the guest. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#writing;
  }

  async erase(): Promise<void> {
    await this.close();
    await this.#parts.store.db.deleteFrom('session_output').where('session', '=', this.#owner.id).execute();
  }

  get #rows() {
    return this.#parts.store.db.selectFrom('session_output').where('session', '=', this.#owner.id);
  }

  async #drain(): Promise<void> {
    while (this.#pending.length > 0) {
      try {
        await this.#write();
        await sleep(BATCH_INTERVAL_MS);
      } catch (error) {
        this.#parts.log(`the log of ${this.#owner.id} was not written`, error);
        if (this.#isClosed) break;
        await sleep(RETRY_MS);
      }
    }
    this.#writing = undefined;
  }

  async #write(): Promise<void> {
    const { store } = this.#parts;
    const [session, start, count] = [this.#owner.id, this.end, this.#pending.length];
    const frames = Buffer.concat(this.#pending);
    const sealed = encrypt(this.#owner.key, frames.toString('latin1'), String(start));
    const position = start + sealed.length + ROW_OVERHEAD_BYTES;
    await store.insertAll([{ table: 'session_output', row: { session, start, position, ...this.#source, sealed } }]);
    this.#pending = this.#pending.slice(count);
    this.#pendingBytes -= frames.length;
    this.end = position;
    this.#changes.changed();
    const oldest = position - this.#owner.maxBytes();
    if (oldest > 0)
      await store.db
        .deleteFrom('session_output')
        .where('session', '=', session)
        .where('position', '<', oldest)
        .execute();
  }
}
