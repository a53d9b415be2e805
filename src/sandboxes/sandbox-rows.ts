import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { Tables } from '../store/tables.ts';
import { Sandbox, type SandboxRecord } from './sandbox.ts';

const PAGE = 1000;

/** The sandboxes that a restarted server must find again. */
export class SandboxRows {
  readonly #store: Store;
  readonly #secrets: Secrets;

  constructor(store: Store, secrets: Secrets) {
    this.#secrets = secrets;
    this.#store = store;
  }

  /** Oldest first. */
  async all(): Promise<Sandbox[]> {
    const query = this.#store.db.selectFrom('sandboxes').selectAll();
    const read = (rows: Tables['sandboxes'][]): Sandbox[] =>
      rows.map((row) => new Sandbox(this.#read(row.record), row.deadline_at));
    if (this.#store.engine === 'sqlite') return read(await query.execute());
    // A leader that is busy for seconds loses its lock.
    const all: Sandbox[] = [];
    for (let page: Sandbox[] | undefined; !page || page.length === PAGE; all.push(...page))
      page = read(
        await query
          .where('id', '>', all.at(-1)?.record.id ?? '')
          .orderBy('id')
          .limit(PAGE)
          .execute(),
      );
    return all.sort((a, b) => a.record.startedAtMs - b.record.startedAtMs);
  }

  async insert(...sandboxes: Sandbox[]): Promise<void> {
    const rows = sandboxes.map(({ record, deadlineMs }) => ({
      id: record.id,
      project: record.project,
      deadline_at: deadlineMs,
      record: this.#write(record),
    }));
    await this.#store.insertAll(rows.map((row) => ({ table: 'sandboxes', row })));
  }

  async update(record: SandboxRecord, deadlineMs?: number): Promise<void> {
    await this.#store.db
      .updateTable('sandboxes')
      .set({ record: this.#write(record), deadline_at: deadlineMs })
      .where('id', '=', record.id)
      .execute();
  }

  async delete(id: string): Promise<void> {
    await this.#store.db.deleteFrom('sandboxes').where('id', '=', id).execute();
  }

  /** A policy's grants are the config's to say, and are not stored. Variables and a caller's rules may hold credentials. */
  #write({
    policy: { name, tier, limits, filesystem },
    network,
    env,
    environment,
    session,
    ...record
  }: SandboxRecord): string {
    const secret = { network, env, session, inherited: environment.env };
    const isSensitive =
      (network.rules ?? network.egressProxy ?? session) || Object.keys({ ...env, ...environment.env }).length > 0;
    return JSON.stringify({
      ...record,
      policy: { name, tier, limits, filesystem },
      environment: { ...environment, env: undefined },
      secret: isSensitive ? this.#secrets.seal(JSON.stringify(secret), record.id) : secret,
    });
  }

  #read(text: string): SandboxRecord {
    const record = JSON.parse(text);
    const { secret } = record;
    const { network, env, session, inherited } =
      typeof secret === 'string' ? JSON.parse(this.#secrets.unseal(secret, record.id)) : secret;
    // After a spread, V8 would give each record a hidden class of its own, which takes more memory than the record.
    record.environment.env = inherited;
    return Object.assign(record, { network, env, session, secret: undefined });
  }
}
