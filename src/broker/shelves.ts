import type { Transaction } from 'kysely';
import type { AuditLog } from '../audit/audit-log.ts';
import { randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import { Turns } from '../core/turns.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { ShelfRow } from '../store/shelf-table.ts';
import type { Store } from '../store/store.ts';
import type { Tables } from '../store/tables.ts';
import type { BrokerCall } from './broker-call.ts';

export interface Owner {
  project: string;
  session: string;
}

export type Shelf = ShelfRow;

export interface ShelvesParts {
  store: Store;
  audit: AuditLog;
  sandboxes: Sandboxes;
  log: Logger;
}

export const ownerOf = ({ project, session }: BrokerCall): Owner => ({ project, session: session.id });

export const keyOfOwner = ({ project, session }: Owner): string => `${project} ${session}`;

/** Who keeps how much history, or how many objects. Whatever changes a shelf does so in its owner's turn. */
export class Shelves {
  readonly #parts: ShelvesParts;
  readonly #table: 'history_shelves' | 'object_shelves';
  readonly #shelves = new Map<string, Shelf>();
  readonly #turns = new Turns<string>();
  readonly #pending = new Set<Promise<unknown>>();

  constructor(parts: ShelvesParts, table: 'history_shelves' | 'object_shelves') {
    this.#parts = parts;
    this.#table = table;
  }

  async load(): Promise<void> {
    const { store, audit, sandboxes } = this.#parts;
    for (const row of await store.db.selectFrom(this.#table).selectAll().execute())
      this.#shelves.set(keyOfOwner(row), row);
    // Retention counts from the end of a session's sandbox, however early in its life it stored something.
    audit.subscribe(({ type, sandbox = '' }) => {
      if (type !== 'sandbox.end') return;
      const { record } = sandboxes.find(sandbox) ?? sandboxes.endings.justEnded(sandbox) ?? {};
      if (record?.session) this.touch({ project: record.project, session: record.session.id });
    });
  }

  all(project?: string): Shelf[] {
    return [...this.#shelves.values()].filter((shelf) => (project ?? shelf.project) === shelf.project);
  }

  find(owner: Owner): Shelf | undefined {
    return this.#shelves.get(keyOfOwner(owner));
  }

  /** The one that there is, or a new one that `change` will store. */
  open({ project, session }: Owner, policy: string): Shelf {
    const empty = { id: randomHex(16), project, session, policy, bytes: 0, count: 0, used_at: Date.now() };
    return this.find(empty) ?? empty;
  }

  inTurn<T>(owner: Owner, task: () => Promise<T>): Promise<T> {
    const result = this.#turns.run(keyOfOwner(owner), task);
    const forget = (): boolean => this.#pending.delete(result);
    this.#pending.add(result);
    result.then(forget, forget);
    return result;
  }

  /** Commits `write` together with what it adds to the totals. */
  async change(
    shelf: Shelf,
    { bytes = 0, count = 0 }: { bytes?: number; count?: number },
    write?: (tx: Transaction<Tables>) => Promise<unknown>,
  ): Promise<void> {
    const totals = { bytes: shelf.bytes + bytes, count: shelf.count + count, used_at: Date.now() };
    await this.#parts.store.db.transaction().execute(async (tx) => {
      await write?.(tx);
      await tx
        .insertInto(this.#table)
        .values({ ...shelf, ...totals })
        .onConflict((conflict) => conflict.column('id').doUpdateSet(totals))
        .execute();
    });
    this.#shelves.set(keyOfOwner(shelf), Object.assign(shelf, totals));
  }

  async drop(shelf: Shelf, write: (tx: Transaction<Tables>) => Promise<unknown>): Promise<void> {
    await this.#parts.store.db.transaction().execute(async (tx) => {
      await write(tx);
      await tx.deleteFrom(this.#table).where('id', '=', shelf.id).execute();
    });
    this.#shelves.delete(keyOfOwner(shelf));
  }

  async settle(): Promise<void> {
    while (this.#pending.size > 0) await Promise.allSettled(this.#pending);
  }

  /** Notes a use, from which retention counts. */
  touch(owner: Owner): void {
    const shelf = this.find(owner);
    if (!shelf) return;
    shelf.used_at = Date.now();
    this.inTurn(owner, async () => this.find(owner) === shelf && this.change(shelf, {})).catch((error) =>
      this.#parts.log('the use of what a session keeps was not noted', error),
    );
  }
}
