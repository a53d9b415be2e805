import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { DeploymentRecord, Version } from './deployment-record.ts';

export class DeploymentRows {
  readonly #store: Store;
  readonly #secrets: Secrets;
  /** A version never changes, so it is sealed once. */
  readonly #sealed = new WeakMap<Version, object>();

  constructor(store: Store, secrets: Secrets) {
    this.#store = store;
    this.#secrets = secrets;
  }

  async all(): Promise<DeploymentRecord[]> {
    const unseal = (sealed: string, id: string) => JSON.parse(this.#secrets.unseal(sealed, id));
    return (await this.#store.db.selectFrom('deployments').select('record').execute()).map((row) => {
      const { secrets, ...record } = JSON.parse(row.record);
      const versions = record.versions.map((version: Version & { secrets: string }) => {
        const { inherited, ...own } = unseal(version.secrets, version.id);
        return { ...version, secrets: own, environment: { ...version.environment, env: inherited } };
      });
      return { ...record, ...unseal(secrets, record.id), versions };
    });
  }

  /** It is the new state from when this resolves, and outlasts a power cut after `store.sync`. */
  async put({ token, logKey, versions, ...rest }: DeploymentRecord): Promise<void> {
    const { id, project } = rest;
    const secrets = this.#secrets.seal(JSON.stringify({ token, logKey }), id);
    const record = JSON.stringify({ ...rest, secrets, versions: versions.map((version) => this.#seal(version)) });
    await this.#store.db
      .insertInto('deployments')
      .values({ id, project, record })
      .onConflict((conflict) => conflict.column('id').doUpdateSet({ record }))
      .execute();
  }

  async delete(id: string): Promise<void> {
    await this.#store.db.deleteFrom('deployments').where('id', '=', id).execute();
    await this.#store.sync();
  }

  #seal(version: Version): object {
    const { id, secrets, environment } = version;
    const sealed = this.#sealed.get(version) ?? {
      ...version,
      environment: { ...environment, env: undefined },
      secrets: this.#secrets.seal(JSON.stringify({ ...secrets, inherited: environment.env }), id),
    };
    this.#sealed.set(version, sealed);
    return sealed;
  }
}
