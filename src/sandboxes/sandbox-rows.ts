import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import { Sandbox, type SandboxRecord } from './sandbox.ts';

/** The sandboxes that a restarted server must find again. */
export class SandboxRows {
  readonly #store: Store;
  readonly #secrets: Secrets;

  constructor(store: Store, secrets: Secrets) {
    this.#secrets = secrets;
    this.#store = store;
  }

  async all(): Promise<Sandbox[]> {
    const rows = await this.#store.db.selectFrom('sandboxes').selectAll().execute();
    return rows.map((row) => new Sandbox(this.#read(row.record), row.deadline_at));
  }

  async insert({ record, deadlineMs }: Sandbox): Promise<void> {
    const row = { id: record.id, project: record.project, deadline_at: deadlineMs, record: this.#write(record) };
    await this.#store.insertAll([{ table: 'sandboxes', row }]);
  }

  async update(record: SandboxRecord): Promise<void> {
    await this.#store.db
      .updateTable('sandboxes')
      .set({ record: this.#write(record) })
      .where('id', '=', record.id)
      .execute();
  }

  async setDeadline(id: string, deadlineMs: number): Promise<void> {
    await this.#store.db.updateTable('sandboxes').set({ deadline_at: deadlineMs }).where('id', '=', id).execute();
  }

  async delete(id: string): Promise<void> {
    await this.#store.db.deleteFrom('sandboxes').where('id', '=', id).execute();
  }

  /** A policy's grants are the config's to say, and are not stored. A caller's rules may hold credentials. */
  #write({ policy: { name, tier, limits, filesystem }, network, ...record }: SandboxRecord): string {
    const sealed = (network.rules ?? network.egressProxy) && this.#secrets.seal(JSON.stringify(network), record.id);
    return JSON.stringify({ ...record, policy: { name, tier, limits, filesystem }, network: sealed ?? network });
  }

  #read(text: string): SandboxRecord {
    const record = JSON.parse(text);
    const { id, network } = record;
    return typeof network === 'string' ? { ...record, network: JSON.parse(this.#secrets.unseal(network, id)) } : record;
  }
}
