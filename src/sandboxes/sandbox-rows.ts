import type { Store } from '../store/store.ts';
import { Sandbox } from './sandbox.ts';

/** The sandboxes that a restarted server must find again. */
export class SandboxRows {
  readonly #store: Store;

  constructor(store: Store) {
    this.#store = store;
  }

  async all(): Promise<Sandbox[]> {
    const rows = await this.#store.db.selectFrom('sandboxes').selectAll().execute();
    return rows.map((row) => new Sandbox(JSON.parse(row.record), row.deadline_at));
  }

  async insert({ record, deadlineMs }: Sandbox): Promise<void> {
    const row = { id: record.id, project: record.project, deadline_at: deadlineMs, record: JSON.stringify(record) };
    await this.#store.insertAll([{ table: 'sandboxes', row }]);
  }

  async setDeadline(id: string, deadlineMs: number): Promise<void> {
    await this.#store.db.updateTable('sandboxes').set({ deadline_at: deadlineMs }).where('id', '=', id).execute();
  }

  async delete(id: string): Promise<void> {
    await this.#store.db.deleteFrom('sandboxes').where('id', '=', id).execute();
  }
}
