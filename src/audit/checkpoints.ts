import { KiB } from '../core/units.ts';
import type { Insert, Store } from '../store/store.ts';
import { EMPTY_CHAIN, type Head, WRITER } from './chain.ts';
import { type Checkpoint, readCheckpoint, signCheckpoint } from './checkpoint.ts';
import type { HeadKeeper } from './head-file.ts';
import type { SigningKey } from './signing-key.ts';

/** Marks are where pruning and a sink's batches may stop, so these bound a step of either. A batch stays under 1 MiB. */
const MARK_EVERY = { entries: 1000, bytes: 512 * KiB, ms: 60_000 };

type Anchor = Head & Pick<Checkpoint, 'formerKeys'>;

const stored = (db: Store['db'], kind: 'mark' | 'anchor') =>
  db.selectFrom('audit_checkpoints').select(['seq', 'line']).where('writer', '=', WRITER).where('kind', '=', kind);

/** Where the log begins. Unless one of `keys` has signed for a later place, that is before entry 1. */
export async function readAnchor(db: Store['db'], keys: string[]): Promise<Anchor> {
  const anchor = readCheckpoint((await stored(db, 'anchor').executeTakeFirst())?.line ?? '');
  return anchor?.checkpoint === 'anchor' && keys.includes(anchor.key) ? anchor : EMPTY_CHAIN;
}

/**
 * What the server signs about its own log. It signs only heads that it computed or had signed before: a hash from the
 * database may be anyone's.
 */
export class Checkpoints {
  readonly keeper: HeadKeeper;
  readonly #store: Store;
  #key: SigningKey;
  #savedHead: Head;
  #mayBeSealed = true;
  #marked: { seq: number; bytesSince: number; atMs: number };
  #readers = 0;

  constructor(store: Store, keeper: HeadKeeper, key: SigningKey, head: Head) {
    this.#store = store;
    this.keeper = keeper;
    this.#key = key;
    this.#savedHead = head;
    this.#marked = { seq: head.seq, bytesSince: 0, atMs: performance.now() };
  }

  get key(): SigningKey {
    return this.#key;
  }

  get savedHead(): Head {
    return this.#savedHead;
  }

  saveHead(head: Head, { flush = false, sealed = undefined as true | undefined } = {}): void {
    this.keeper.write(signCheckpoint(this.#key, 'head', head, { sealed }), flush);
    this.#savedHead = head;
  }

  /** At a stop, so that entries added behind the server's back do not pass for the last before a crash. */
  seal(): void {
    if (!this.keeper.takesSeals) return;
    this.saveHead(this.#savedHead, { sealed: true });
    this.#mayBeSealed = true;
  }

  /** Call before each append. */
  unseal(): void {
    if (this.#mayBeSealed) this.saveHead(this.#savedHead, { flush: true });
    this.#mayBeSealed = false;
  }

  /** Call for each entry. Gives a row to commit with it, if one is due. */
  markIfFull(head: Head, payloadBytes: number): Insert | undefined {
    this.#marked.bytesSince += payloadBytes;
    const isFull = head.seq - this.#marked.seq >= MARK_EVERY.entries || this.#marked.bytesSince >= MARK_EVERY.bytes;
    return isFull ? this.#markRow(head) : undefined;
  }

  async markIfOld(head: Head): Promise<void> {
    if (performance.now() - this.#marked.atMs >= MARK_EVERY.ms) await this.mark(head);
  }

  async mark(head: Head): Promise<void> {
    if (head.seq !== this.#marked.seq) await this.#store.insertAll([this.#markRow(head)]);
  }

  anchor(db = this.#store.db): Promise<Anchor> {
    return readAnchor(db, [this.#key.publicText]);
  }

  /** The first genuine mark past `seq`. */
  async markAfter(seq: number): Promise<Checkpoint | undefined> {
    const marks = stored(this.#store.db, 'mark').orderBy('seq').limit(1);
    for (let after = seq; ; ) {
      const row = await marks.where('seq', '>', after).executeTakeFirst();
      if (!row) return undefined;
      const mark = await this.#believe(row);
      if (mark) return mark;
      after = row.seq;
    }
  }

  /** The last mark that was made before a time, if it is genuine. */
  async markBefore(atMs: number): Promise<Checkpoint | undefined> {
    const marks = stored(this.#store.db, 'mark').where('at', '<', atMs);
    const row = await marks.orderBy('seq', 'desc').limit(1).executeTakeFirst();
    const mark = row && (await this.#believe(row));
    return mark && mark.at < atMs ? mark : undefined;
  }

  /** Nothing is pruned while `read` runs. */
  async reading<T>(read: (anchor: Head) => Promise<T>): Promise<T> {
    this.#readers++;
    try {
      const { seq, hash } = await this.anchor();
      return await read({ seq, hash });
    } finally {
      this.#readers--;
    }
  }

  /** Deletes all up to a mark, and signs for that in the same commit. Says whether it could. */
  pruneTo(mark: Checkpoint): Promise<boolean> {
    return this.#store.db.transaction().execute(async (tx) => {
      if (this.#readers > 0) return false;
      const { formerKeys } = await this.anchor(tx);
      for (const table of ['audit_entries', 'audit_payloads'] as const)
        await tx.deleteFrom(table).where('writer', '=', WRITER).where('seq', '<=', mark.seq).execute();
      const marks = tx.deleteFrom('audit_checkpoints').where('writer', '=', WRITER).where('kind', '=', 'mark');
      await marks.where('seq', '<=', mark.seq).execute();
      await this.#setAnchor(tx, this.#key, { ...mark, formerKeys });
      return true;
    });
  }

  /** Has `key` sign for the anchor, for the head, and for the marks that `former` has made so far. */
  async takeOver(former: string, key: SigningKey, head: () => Head): Promise<void> {
    // Holding the connection keeps everyone from seeing the new anchor with the old key.
    await this.#store.db.connection().execute(async (db) => {
      await db.transaction().execute(async (tx) => {
        const anchor = await readAnchor(tx, [former, key.publicText]);
        await this.#setAnchor(tx, key, { ...anchor, formerKeys: { ...anchor.formerKeys, [former]: head().seq } });
      });
      this.#key = key;
    });
    await this.#store.sync();
    this.saveHead(this.#savedHead, { flush: true });
    await this.keeper.written();
  }

  async #setAnchor(db: Store['db'], key: SigningKey, anchor: Anchor): Promise<void> {
    const line = signCheckpoint(key, 'anchor', anchor, { formerKeys: anchor.formerKeys });
    await db.deleteFrom('audit_checkpoints').where('writer', '=', WRITER).where('kind', '=', 'anchor').execute();
    const row = { writer: WRITER, kind: 'anchor', seq: anchor.seq, at: Date.now(), line } as const;
    await db.insertInto('audit_checkpoints').values(row).execute();
  }

  #markRow(head: Head): Insert {
    this.#marked = { seq: head.seq, bytesSince: 0, atMs: performance.now() };
    const at = Date.now();
    const line = signCheckpoint(this.#key, 'mark', head, { at });
    return { table: 'audit_checkpoints', row: { writer: WRITER, kind: 'mark', seq: head.seq, at, line } };
  }

  async #believe({ seq, line }: { seq: number; line: string }): Promise<Checkpoint | undefined> {
    const mark = readCheckpoint(line);
    if (mark?.checkpoint !== 'mark' || mark.seq !== seq) return undefined;
    if (mark.key === this.#key.publicText) return mark;
    return seq <= ((await this.anchor()).formerKeys?.[mark.key] ?? -1) ? mark : undefined;
  }
}
