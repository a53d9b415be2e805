import type { Cache, CacheEntry } from '../../catalogue/storage.ts';
import { scrub } from '../../store/scrub.ts';
import type { ImageSettings } from './image-config.ts';
import type { PullsParts } from './parts.ts';

const MAX_NAMES = 100;

/** An image, as layers of ours. */
export interface Unpacked {
  origin: string;
  layers: string[];
  /** The digests of its own layers. */
  digests: string[];
  settings: ImageSettings;
  hasTriggers: boolean;
}

/** A reference or an upload that led to an image. */
export interface Name {
  name: string;
  checkedAtMs: number;
  withLogin?: boolean;
}

export interface CachedImage extends Unpacked {
  project: string;
  names: Name[];
  usedAtMs: number;
}

export type Known = Name & { image: CachedImage };

const keyOf = (project: string, origin: string): string => `${project} ${origin}`;
const entryOf = ({ project, origin, layers, usedAtMs }: CachedImage) => ({ project, name: origin, layers, usedAtMs });

/**
 * What each project has pulled. An image goes by its origin, and not by its digest alone: a policy that trusts a
 * repository must not be given what came from another.
 */
export class PullCache implements Cache {
  readonly #parts: Pick<PullsParts, 'store' | 'storage'>;
  readonly #images = new Map<string, CachedImage>();

  constructor(parts: Pick<PullsParts, 'store' | 'storage'>) {
    this.#parts = parts;
  }

  async open(): Promise<void> {
    for (const { project, origin, record } of await this.#parts.store.db
      .selectFrom('pulled_images')
      .selectAll()
      .execute()) {
      this.#images.set(keyOf(project, origin), { project, origin, ...JSON.parse(record) });
    }
  }

  get(project: string, origin: string): CachedImage | undefined {
    return this.#images.get(keyOf(project, origin));
  }

  /** Where a name led when it was last checked. */
  named(project: string, wanted: string): Known | undefined {
    return this.#of(project).flatMap((image) =>
      image.names.filter(({ name }) => name === wanted).map((name) => ({ ...name, image })),
    )[0];
  }

  /** The images that one with these layers was built on, the nearest first. */
  under(project: string, digests: string[]): CachedImage[] {
    return this.#of(project)
      .filter((image) => image.digests.every((digest, index) => digest === digests[index]))
      .sort((a, b) => b.digests.length - a.digests.length);
  }

  /** Keeps an image, or notes its use. The caller holds its layers. */
  async save(project: string, unpacked: Unpacked, checked: Name | undefined): Promise<void> {
    const { origin } = unpacked;
    const isOther = ({ name }: Name): boolean => name !== checked?.name;
    const moved = this.#of(project).filter((image) => image.origin !== origin && !image.names.every(isOther));
    const names = [...(this.get(project, origin)?.names.filter(isOther) ?? []), ...(checked ? [checked] : [])];
    await Promise.all([
      ...moved.map((image) => this.#write({ ...image, names: image.names.filter(isOther) })),
      this.#write({ ...unpacked, project, names: names.slice(-MAX_NAMES), usedAtMs: Date.now() }),
    ]);
  }

  entries(): CacheEntry[] {
    return [...this.#images.values()].map(entryOf);
  }

  async drop(which: (entry: CacheEntry) => boolean): Promise<void> {
    const { store, storage } = this.#parts;
    const dropped = [...this.#images].filter(([, image]) => which(entryOf(image)));
    if (dropped.length === 0) return;
    // No layer may go while a row on the disk still names it.
    const release = storage.hold(dropped.flatMap(([, { layers }]) => layers));
    for (const [key] of dropped) this.#images.delete(key);
    try {
      await store.db.transaction().execute(async (tx) => {
        for (const [, { project, origin }] of dropped) {
          await tx.deleteFrom('pulled_images').where('project', '=', project).where('origin', '=', origin).execute();
        }
      });
      await store.sync();
    } catch (error) {
      for (const [key, image] of dropped) this.#images.set(key, this.#images.get(key) ?? image);
      throw error;
    } finally {
      await release();
    }
    // An image's variables may be secrets. A reader that holds the log up is reported by the next prune.
    await scrub(store, ['pulled_images']).catch((error) => error.code === 'unavailable' || Promise.reject(error));
  }

  #of(project: string): CachedImage[] {
    return [...this.#images.values()].filter((image) => image.project === project);
  }

  async #write(image: CachedImage): Promise<void> {
    const { project, origin, ...rest } = image;
    const record = JSON.stringify(rest);
    this.#images.set(keyOf(project, origin), image);
    await this.#parts.store.db
      .insertInto('pulled_images')
      .values({ project, origin, record })
      .onConflict((conflict) => conflict.columns(['project', 'origin']).doUpdateSet({ record }))
      .execute();
  }
}
