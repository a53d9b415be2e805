import type { Store } from '../store/store.ts';

export interface CacheEntry {
  project: string;
  key: string;
  layers: string[];
  /** In the state directory. */
  bytes?: number;
  usedAtMs: number;
  /** The templates whose builds used it. It goes with the last of them. */
  templates: string[];
  /** What the step found out. */
  facts?: unknown;
}

const MAX_PER_PROJECT = 10_000;
const IDS_PER_DELETE = 500;

/** What making a template keeps for the next time, of one kind. Nothing in it is shared between projects. */
export class BuildCache {
  readonly #store: Store;
  readonly #kind: string;
  readonly #discard: (entries: CacheEntry[]) => Promise<void>;
  /** The least recently used comes first. */
  readonly #entries = new Map<string, CacheEntry>();
  readonly #pins = new Set<{ id: string }>();

  /** `discard` deletes what entries stood for, once no crash can bring them back. */
  constructor(
    store: Store,
    kind: 'step' | 'upload' | 'image' | 'start',
    discard: (entries: CacheEntry[]) => Promise<void>,
  ) {
    this.#store = store;
    this.#kind = kind;
    this.#discard = discard;
  }

  async load(): Promise<void> {
    const query = this.#store.db.selectFrom('build_cache').select('record').where('id', 'like', `${this.#kind} %`);
    const entries = (await query.execute()).map(({ record }): CacheEntry => JSON.parse(record));
    for (const entry of entries.sort((a, b) => a.usedAtMs - b.usedAtMs)) this.#entries.set(this.#idOf(entry), entry);
  }

  entries(): CacheEntry[] {
    return [...this.#entries.values()];
  }

  get(project: string, key: string): CacheEntry | undefined {
    return this.#entries.get(this.#idOf({ project, key }));
  }

  /** Notes a use, and says whether there is such an entry. */
  async use(project: string, key: string, template?: string): Promise<boolean> {
    const entry = this.get(project, key);
    if (entry) await this.#save(entry, template);
    return entry !== undefined;
  }

  /** It takes the place, and the templates, of an entry with the same key. */
  async put(made: Omit<CacheEntry, 'usedAtMs' | 'templates'>, template?: string): Promise<void> {
    const former = this.get(made.project, made.key);
    await this.#save({ ...made, usedAtMs: 0, templates: former?.templates ?? [] }, template);
    if (former?.layers.length) {
      await this.#store.sync();
      await this.#discard([former]);
    }
    if (this.#entries.size <= MAX_PER_PROJECT) return;
    const own = this.entries().filter(({ project }) => project === made.project);
    const excess = new Set(own.slice(0, -MAX_PER_PROJECT));
    await this.drop((entry) => excess.has(entry));
  }

  /** Spares an entry from `drop` until the function that it gives is called. */
  pin(project: string, key: string): () => void {
    const pin = { id: this.#idOf({ project, key }) };
    this.#pins.add(pin);
    return () => void this.#pins.delete(pin);
  }

  async drop(which: (entry: CacheEntry) => boolean): Promise<void> {
    const pinned = new Set([...this.#pins].map(({ id }) => id));
    const dropped = [...this.#entries].filter(([id, entry]) => !pinned.has(id) && which(entry));
    if (dropped.length === 0) return;
    for (const [id] of dropped) this.#entries.delete(id);
    await this.#store.db.transaction().execute(async (tx) => {
      for (const ids = dropped.map(([id]) => id); ids.length > 0; )
        await tx.deleteFrom('build_cache').where('id', 'in', ids.splice(0, IDS_PER_DELETE)).execute();
    });
    await this.#store.sync();
    await this.#discard(dropped.map(([, entry]) => entry));
  }

  /** Those that only deleted templates used. The others forget the templates that have gone. */
  orphans(living: ReadonlySet<string>): Set<CacheEntry> {
    const found = this.entries().filter((entry) => {
      const users = entry.templates.filter((id) => living.has(id));
      if (users.length > 0) entry.templates = users;
      return users.length < entry.templates.length;
    });
    return new Set(found);
  }

  async #save(entry: CacheEntry, template: string | undefined): Promise<void> {
    const id = this.#idOf(entry);
    entry.usedAtMs = Date.now();
    if (template !== undefined && !entry.templates.includes(template)) entry.templates.push(template);
    this.#entries.delete(id);
    this.#entries.set(id, entry);
    const record = JSON.stringify(entry);
    await this.#store.db
      .insertInto('build_cache')
      .values({ id, record })
      .onConflict((conflict) => conflict.column('id').doUpdateSet({ record }))
      .execute();
  }

  #idOf({ project, key }: { project: string; key: string }): string {
    return `${this.#kind} ${project} ${key}`;
  }
}
