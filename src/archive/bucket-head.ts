import { Readable } from 'node:stream';
import { WRITER } from '../audit/chain.ts';
import { type Checkpoint, readCheckpoint } from '../audit/checkpoint.ts';
import type { HeadKeeper } from '../audit/head-file.ts';
import { ByteReader } from '../blobs/byte-reader.ts';
import type { ObjectStore } from '../blobs/object-store.ts';
import { SharedRun } from '../broker/ledger/shared-run.ts';
import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { Store } from '../store/store.ts';

const NAME = 'head';
const MAX_BYTES = 2048;
const PATIENCE_MS = 15_000;
const RETRY_MS = 1000;

/**
 * A cluster's signed head. No request waits for the bucket: a head that lags is still true, and only vouches for less.
 * That also makes a deposed leader's last write harmless, whenever it lands.
 */
export class BucketHead implements HeadKeeper {
  readonly place: string;
  readonly takesSeals = false;
  readonly #bucket: ObjectStore;
  readonly #store: Store;
  readonly #log: Logger;
  readonly #writer = new SharedRun(() => this.#put());
  #line = '';
  #successor: string | undefined;
  #isSucceeded = false;
  #stored = '';
  #isFailing = false;
  #retry: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(bucket: ObjectStore, store: Store, log: Logger) {
    this.place = bucket.place + NAME;
    this.#bucket = bucket;
    this.#store = store;
    this.#log = log;
  }

  async read(): Promise<Checkpoint | undefined> {
    const reader = new ByteReader(this.#bucket.get(NAME, AbortSignal.timeout(PATIENCE_MS)));
    const text = await reader
      .read(MAX_BYTES)
      .then(String, (error) => (StockadeError.from(error).code === 'not_found' ? '' : this.#explain(error)))
      .finally(() => reader.close());
    const [own, successor] = text.split('\n', 2).map(readCheckpoint);
    const saved = successor && (await this.#isInLog(successor)) ? successor : own;
    return saved?.checkpoint === 'head' ? saved : undefined;
  }

  write(line: string): void {
    this.#line = line;
    this.#putUnasked();
  }

  written(): Promise<void> {
    return this.#writer.run();
  }

  /**
   * For an import, which replaces the log in a commit that cannot include the bucket. Until `succeed`, the bucket
   * vouches for whichever of the two logs the database has.
   */
  propose(successor: string | undefined): Promise<void> {
    this.#successor = successor;
    return this.written();
  }

  succeed(): Promise<void> {
    this.#isSucceeded = true;
    return this.written();
  }

  /** The next leader writes a head of its own, so a failure here only leaves a few entries unvouched until then. */
  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#retry);
    if (!this.#isFailing) await this.written().catch((error) => this.#log('the last audit head was not stored', error));
  }

  #putUnasked(): void {
    if (this.#isClosed || this.#writer.isDue) return;
    this.written().catch((error) => {
      if (!this.#isFailing) this.#log("the audit log's head is not stored, and is tried again", error);
      this.#isFailing = true;
      clearTimeout(this.#retry);
      this.#retry = setTimeout(() => this.#putUnasked(), RETRY_MS).unref();
    });
  }

  async #put(): Promise<void> {
    const text = (this.#isSucceeded ? [this.#successor] : [this.#line, this.#successor]).join('\n');
    if (text === this.#stored) return;
    // One that fails may have landed.
    this.#stored = '';
    await this.#bucket
      .put(NAME, Readable.from([Buffer.from(text)]), AbortSignal.timeout(PATIENCE_MS))
      .catch((error) => this.#explain(error));
    this.#stored = text;
    this.#isFailing = false;
  }

  async #isInLog({ seq, hash }: Checkpoint): Promise<boolean> {
    const entries = this.#store.db.selectFrom('audit_entries').select('hash').where('writer', '=', WRITER);
    return (await entries.where('seq', '=', seq).executeTakeFirst())?.hash === hash;
  }

  #explain(cause: unknown): never {
    if (cause instanceof StockadeError) throw cause;
    throw new StockadeError('unavailable', `Cannot reach the audit log's head at ${this.place}`, {
      hint: 'Check cluster.s3.',
      cause,
    });
  }
}
