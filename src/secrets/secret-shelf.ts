import type { Store } from '../store/store.ts';
import { syncAndErase } from './erase.ts';
import type { Contents, Secret } from './secret.ts';
import type { Vault } from './vault.ts';

interface Row {
  record: string;
  sealed: string;
  /** Once it has been opened. */
  contents?: Contents;
}

/** The table of secrets, and its copy in memory. It checks and records nothing. */
export class SecretShelf {
  readonly #store: Store;
  readonly #vault: Vault;
  readonly #byProject = new Map<string, Map<string, Secret>>();
  readonly #rows = new WeakMap<Secret, Row>();

  constructor(store: Store, vault: Vault) {
    this.#store = store;
    this.#vault = vault;
  }

  async load(): Promise<void> {
    for (const row of await this.#store.db.selectFrom('secrets').selectAll().execute())
      this.#remember(JSON.parse(row.record), row);
  }

  find(project: string, name: string): Secret | undefined {
    return this.#byProject.get(project)?.get(name.toLowerCase());
  }

  /** Of all projects, if none is named. */
  list(project: string | undefined): Secret[] {
    const projects = project === undefined ? [...this.#byProject.keys()] : [project];
    return projects.flatMap((id) => [...(this.#byProject.get(id)?.values() ?? [])]);
  }

  isCurrent(secret: Secret): boolean {
    return this.find(secret.project, secret.name) === secret;
  }

  contentsOf(secret: Secret): Contents {
    const row = this.#rows.get(secret) as Row;
    row.contents ??= JSON.parse(this.#vault.unseal(row.sealed, row.record)) as Contents;
    return row.contents;
  }

  async put(secret: Secret, contents: Contents): Promise<void> {
    const record = JSON.stringify(secret);
    const row = { record, sealed: this.#vault.seal(JSON.stringify(contents), record) };
    const isNew = !this.find(secret.project, secret.name);
    await this.#store.db
      .insertInto('secrets')
      .values({ id: secret.id, ...row })
      .onConflict((conflict) => conflict.column('id').doUpdateSet(row))
      .execute();
    this.#remember(secret, row);
    await (isNew ? this.#store.sync() : syncAndErase(this.#store));
  }

  async remove({ id, project, name }: Secret): Promise<void> {
    await this.#store.db.deleteFrom('secrets').where('id', '=', id).execute();
    this.#byProject.get(project)?.delete(name);
    await syncAndErase(this.#store);
  }

  #remember(secret: Secret, row: Row): void {
    const named = this.#byProject.get(secret.project) ?? new Map<string, Secret>();
    this.#byProject.set(secret.project, named.set(secret.name, secret));
    this.#rows.set(secret, row);
  }
}
