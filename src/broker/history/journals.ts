import { setImmediate as nextTurn } from 'node:timers/promises';
import { newKey } from '../../secrets/cipher.ts';
import type { Secrets } from '../../secrets/secrets.ts';
import { scrub } from '../../store/scrub.ts';
import type { Store } from '../../store/store.ts';
import type { Owner, Shelf, Shelves } from '../shelves.ts';
import { Journal } from './journal.ts';
import { RecentParts } from './recent-parts.ts';

const ROWS_PER_DELETE = 500;

const contextOf = ({ id }: Shelf): string => `history ${id}`;

/** Opens and erases histories. Each is sealed with a key of its own, and is gone once that key is. */
export class Journals {
  readonly #store: Store;
  readonly #secrets: Secrets;
  readonly #shelves: Shelves;
  readonly #recent = new RecentParts();
  #nextScrub: Promise<void> | undefined;

  constructor(store: Store, secrets: Secrets, shelves: Shelves) {
    this.#store = store;
    this.#secrets = secrets;
    this.#shelves = shelves;
  }

  async find(owner: Owner): Promise<Journal | undefined> {
    const shelf = this.#shelves.find(owner);
    if (!shelf) return undefined;
    const keys = this.#store.db.selectFrom('history_keys').select('sealed_key');
    const row = await keys.where('shelf', '=', shelf.id).executeTakeFirst();
    // It is empty if the history was erased while this waited for the store.
    if (!row?.sealed_key) return undefined;
    return new Journal(this.#store, this.#recent, shelf, this.#secrets.unseal(row.sealed_key, contextOf(shelf)));
  }

  /** Call it in the owner's turn. */
  async open(owner: Owner, policy: string): Promise<Journal> {
    const found = await this.find(owner);
    if (found) return found;
    const shelf = this.#shelves.open(owner, policy);
    const key = newKey();
    const row = { shelf: shelf.id, sealed_key: this.#secrets.seal(key, contextOf(shelf)) };
    await this.#shelves.change(shelf, {}, (tx) => tx.insertInto('history_keys').values(row).execute());
    return new Journal(this.#store, this.#recent, shelf, key);
  }

  /** Call it in the owner's turn. The key's row stays, empty, until all the rest has gone. */
  async erase(shelf: Shelf): Promise<void> {
    await this.#shelves.drop(shelf, (tx) =>
      tx.updateTable('history_keys').set({ sealed_key: '' }).where('shelf', '=', shelf.id).execute(),
    );
    await this.#clear(shelf.id);
  }

  /** Finishes the erasures that a crash cut short. */
  async recover(): Promise<void> {
    const rows = await this.#store.db.selectFrom('history_keys').select('shelf').where('sealed_key', '=', '').execute();
    for (const { shelf } of rows) await this.#clear(shelf);
  }

  async #clear(shelf: string): Promise<void> {
    const { db } = this.#store;
    for (const [table, column] of [
      ['history_exchanges', 'number'],
      ['history_parts', 'id'],
    ] as const) {
      const some = db.selectFrom(table).select(column).where('shelf', '=', shelf).limit(ROWS_PER_DELETE);
      const deletion = db.deleteFrom(table).where('shelf', '=', shelf).where(column, 'in', some);
      while ((await deletion.executeTakeFirst()).numDeletedRows > 0) await nextTurn();
    }
    this.#recent.clear();
    // Those that are erased together share a scrub.
    this.#nextScrub ??= nextTurn().then(() => {
      this.#nextScrub = undefined;
      return scrub(this.#store, ['history_keys']);
    });
    await this.#nextScrub;
    await db.deleteFrom('history_keys').where('shelf', '=', shelf).execute();
  }
}
