import type { BuildCache } from '../catalogue/build-cache.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { BuildHistory } from './build-history.ts';
import type { EngineParts } from './job.ts';

type LeftoversParts = Pick<EngineParts, 'catalogue' | 'storage' | 'steps' | 'uploads' | 'images'> & {
  history: BuildHistory;
};

/** Deletes what only deleted templates had a use for: their logs, uploads, cached steps and pulled images. */
export class Leftovers {
  readonly #parts: LeftoversParts;
  /** One at a time, so that none resolves while another is still deleting what it found. */
  readonly #collecting = new Semaphore(1);

  constructor(parts: LeftoversParts) {
    this.#parts = parts;
  }

  /** A crash may have cut a deletion short, and a database may have been put back without its layers. */
  async recover(): Promise<void> {
    const { storage } = this.#parts;
    await this.collect();
    const caches = [...storage.caches.values()].filter((cache) => cache.entries().some(({ layers }) => layers.length));
    if (caches.length === 0) return;
    const stored = new Set((await storage.list()).map(({ id }) => id));
    for (const cache of caches) await cache.drop(({ layers }) => !layers.every((id) => stored.has(id)));
  }

  collect(): Promise<void> {
    const { history, steps, uploads, images } = this.#parts;
    return this.#collecting.run(async () => {
      await this.#dropPulled();
      for (const cache of [images, steps, uploads.cache]) await this.#dropOrphans(cache);
      const living = this.#living();
      await history.drop(({ template }) => template !== undefined && !living.has(template));
    });
  }

  /** It comes before the notes of who used them are dropped, which is all that a later try could go by. */
  async #dropPulled(): Promise<void> {
    const { storage, images } = this.#parts;
    const orphans = images.orphans(this.#living());
    if (orphans.size === 0) return;
    await storage.caches.get('images')?.drop((pulled) => {
      const entry = 'name' in pulled ? images.get(pulled.project, String(pulled.name)) : undefined;
      return entry !== undefined && orphans.has(entry);
    });
  }

  #dropOrphans(cache: BuildCache): Promise<void> {
    const orphans = cache.orphans(this.#living());
    return cache.drop((entry) => orphans.has(entry));
  }

  #living(): Set<string> {
    return new Set(this.#parts.catalogue.all().map(({ id }) => id));
  }
}
