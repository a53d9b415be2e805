import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { SessionRecord } from './session-record.ts';

export class SessionRows {
  readonly #store: Store;
  readonly #secrets: Secrets;

  constructor(store: Store, secrets: Secrets) {
    this.#store = store;
    this.#secrets = secrets;
  }

  async all(): Promise<SessionRecord[]> {
    return (await this.#store.db.selectFrom('sessions').select('record').execute()).map((row) => {
      const record = JSON.parse(row.record);
      const { inherited, ...secrets } = JSON.parse(this.#secrets.unseal(record.secrets, record.id));
      return { ...record, secrets, environment: { ...record.environment, env: inherited } };
    });
  }

  async insert(record: SessionRecord): Promise<void> {
    const row = { id: record.id, project: record.project, record: this.#write(record) };
    await this.#store.insertAll([{ table: 'sessions', row }]);
  }

  async update(record: SessionRecord): Promise<void> {
    const { db } = this.#store;
    await db
      .updateTable('sessions')
      .set({ record: this.#write(record) })
      .where('id', '=', record.id)
      .execute();
    await this.#store.sync();
  }

  /** With its log. */
  async delete(id: string): Promise<void> {
    await this.#store.db.transaction().execute(async (tx) => {
      await tx.deleteFrom('session_output').where('session', '=', id).execute();
      await tx.deleteFrom('sessions').where('id', '=', id).execute();
    });
    await this.#store.sync();
  }

  #write({ secrets, environment, ...record }: SessionRecord): string {
    return JSON.stringify({
      ...record,
      environment: { ...environment, env: undefined },
      secrets: this.#secrets.seal(JSON.stringify({ ...secrets, inherited: environment.env }), record.id),
    });
  }
}
