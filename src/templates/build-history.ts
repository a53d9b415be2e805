import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import type { LogEntry } from './build-log.ts';

export interface BuildRecord {
  /** A UUID, which its version gets too. */
  id: string;
  project: string;
  /** Unset for a build that has no name. */
  template?: string;
  status: 'waiting' | 'building' | 'ready' | 'error';
  tags: string[];
  cpus?: number;
  memoryBytes?: number;
  createdAtMs: number;
  updatedAtMs: number;
}

/** It may quote anything that the build was given, so it is sealed. */
export interface Report {
  entries: LogEntry[];
  failure?: string;
}

const KEPT_PER_TEMPLATE = 20;

export const hasEnded = ({ status }: BuildRecord): boolean => status === 'ready' || status === 'error';

/** The builds that are under way, and each template's last few. */
export class BuildHistory {
  readonly #store: Store;
  readonly #secrets: Pick<Secrets, 'seal' | 'unseal'>;
  /** Oldest first. */
  readonly #records = new Map<string, BuildRecord>();
  /** Clients read a log in pages. */
  #lastRead: { id: string; report: Report } | undefined;

  constructor(store: Store, secrets: Pick<Secrets, 'seal' | 'unseal'>) {
    this.#store = store;
    this.#secrets = secrets;
  }

  async load(): Promise<void> {
    const rows = await this.#store.db.selectFrom('builds').select('record').execute();
    const records = rows.map(({ record }): BuildRecord => JSON.parse(record));
    for (const record of records.sort((a, b) => a.createdAtMs - b.createdAtMs)) this.#records.set(record.id, record);
  }

  all(): BuildRecord[] {
    return [...this.#records.values()];
  }

  get(id: string): BuildRecord | undefined {
    return this.#records.get(id);
  }

  of(template: string): BuildRecord[] {
    return this.all().filter((record) => record.template === template);
  }

  /** What is in memory changes even if the disk is full. */
  async save(record: BuildRecord, status: BuildRecord['status'], report?: Report): Promise<void> {
    const { id, template } = Object.assign(record, { status, updatedAtMs: Date.now() });
    this.#records.set(id, record);
    if (report) this.#lastRead = { id, report };
    if (hasEnded(record) && template === undefined) return this.drop((other) => other === record);
    const row = {
      record: JSON.stringify(record),
      sealed: report ? this.#secrets.seal(JSON.stringify(report), id) : null,
    };
    await this.#store.db
      .insertInto('builds')
      .values({ id, ...row })
      .onConflict((conflict) => conflict.column('id').doUpdateSet(row))
      .execute();
    if (!report || template === undefined) return;
    const old = this.of(template)
      .filter((other) => other !== record && hasEnded(other))
      .slice(0, 1 - KEPT_PER_TEMPLATE);
    await this.drop((other) => old.includes(other));
  }

  async report(id: string): Promise<Report> {
    if (this.#lastRead?.id === id) return this.#lastRead.report;
    const row = await this.#store.db.selectFrom('builds').select('sealed').where('id', '=', id).executeTakeFirst();
    if (!row?.sealed) return { entries: [] };
    this.#lastRead = { id, report: JSON.parse(this.#secrets.unseal(row.sealed, id)) };
    return this.#lastRead.report;
  }

  async drop(which: (record: BuildRecord) => boolean): Promise<void> {
    for (const { id } of this.all().filter(which)) {
      this.#records.delete(id);
      if (this.#lastRead?.id === id) this.#lastRead = undefined;
      await this.#store.db.deleteFrom('builds').where('id', '=', id).execute();
    }
  }
}
