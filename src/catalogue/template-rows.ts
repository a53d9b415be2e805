import { syncAndErase } from '../secrets/erase.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { Template } from './template.ts';

/** A template is one row. Variables and a caller's network rules may hold credentials, so they are sealed. */
export class TemplateRows {
  readonly #store: Store;
  readonly #secrets: Secrets;

  constructor(store: Store, secrets: Secrets) {
    this.#store = store;
    this.#secrets = secrets;
  }

  async all(): Promise<Template[]> {
    const rows = await this.#store.db.selectFrom('templates').selectAll().execute();
    const templates = rows.map(({ id, record }): Template => {
      const template = JSON.parse(record);
      for (const version of template.versions) {
        const { env, network } = JSON.parse(this.#secrets.unseal(version.sealed, id));
        version.environment.env = env;
        if (version.snapshot) version.snapshot.network = network;
        delete version.sealed;
      }
      return template;
    });
    return templates.sort((a, b) => a.createdAtMs - b.createdAtMs);
  }

  async save({ id, project, versions, ...template }: Template): Promise<void> {
    const stored = versions.map(({ environment: { env, ...environment }, snapshot, ...version }) => ({
      ...version,
      environment,
      snapshot: snapshot && { ...snapshot, network: undefined },
      sealed: this.#secrets.seal(JSON.stringify({ env, network: snapshot?.network }), id),
    }));
    const record = JSON.stringify({ id, project, ...template, versions: stored });
    await this.#store.db
      .insertInto('templates')
      .values({ id, project, record })
      .onConflict((conflict) => conflict.column('id').doUpdateSet({ record }))
      .execute();
  }

  async delete(id: string): Promise<void> {
    await this.#store.db.deleteFrom('templates').where('id', '=', id).execute();
  }

  /** With `erase`, no copy is left of what the changes so far have replaced. */
  sync({ erase }: { erase: boolean }): Promise<void> {
    return erase ? syncAndErase(this.#store) : this.#store.sync();
  }
}
