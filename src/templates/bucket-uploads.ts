import { mkdir, rm, writeFile } from 'node:fs/promises';
import type { Bytes } from '../blobs/byte-reader.ts';
import type { ObjectStore } from '../blobs/object-store.ts';
import { BuildCache, type CacheEntry } from '../catalogue/build-cache.ts';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import { CHECK_BYTES, notUploaded, requireWithinLimit, type Uploads, type UploadsParts } from './uploads.ts';

/** No client can give a key with a space. */
const LOOSE = 'loose ';
const NEVER = new AbortController().signal;

const objectOf = ({ facts }: CacheEntry): string => facts as string;
const loose = (project: string, object: string) => ({ project, key: LOOSE + object, layers: [], facts: object });

/** A cluster's uploads. An object that is being written, or has been replaced, has a loose entry, so a crash loses track of none. */
export class BucketUploads implements Uploads {
  readonly cache: BuildCache;
  readonly #parts: UploadsParts & { log: Logger };
  readonly #bucket: ObjectStore;

  constructor(parts: UploadsParts & { log: Logger }, bucket: ObjectStore) {
    this.#parts = parts;
    this.#bucket = bucket;
    this.cache = new BuildCache(parts.store, 'upload', (entries) => this.#discard(entries));
  }

  async load(): Promise<void> {
    await this.cache.load();
    await this.cache.drop(({ key }) => key.startsWith(LOOSE));
  }

  put: Uploads['put'] = async (project, key, source, { template, declaredBytes = 0 } = {}) => {
    const { config, storage } = this.#parts;
    requireWithinLimit(config, declaredBytes);
    await storage.requireRoom(project, declaredBytes);
    let bytes = 0;
    async function* counted(): Bytes {
      let checkedBytes = 0;
      for await (const chunk of source) {
        requireWithinLimit(config, (bytes += chunk.length));
        if (bytes - checkedBytes >= CHECK_BYTES) await storage.requireRoom(project, (checkedBytes = bytes));
        yield chunk;
      }
      await storage.requireRoom(project, bytes);
    }
    const object = randomHex(32);
    const release = this.#hold(project, object);
    try {
      await this.cache.put(loose(project, object));
      await this.#bucket.put(object, counted(), NEVER);
      const name = typeof key === 'string' ? key : key();
      const former = this.cache.get(project, name);
      await Promise.all([
        former && this.cache.put(loose(project, objectOf(former))),
        this.cache.put({ project, key: name, layers: [], bytes, facts: object }, template),
      ]);
      if (former) await this.#dropLoose(project, objectOf(former));
    } finally {
      await release();
    }
  };

  require(project: string, key: string): CacheEntry {
    return this.cache.get(project, key) ?? notUploaded();
  }

  async *read(project: string, key: string): AsyncGenerator<Buffer> {
    const object = objectOf(this.require(project, key));
    const release = this.#hold(project, object);
    try {
      yield* this.#bucket.get(object, NEVER);
    } finally {
      await release();
    }
  }

  async withFile<T>(project: string, key: string, use: (path: string) => Promise<T>): Promise<T> {
    const dir = `${this.#parts.stateDir}/upload-${randomHex(16)}`;
    await mkdir(dir, 0o700);
    try {
      await writeFile(`${dir}/file`, this.read(project, key)).catch((error: unknown) => {
        if (errnoOf(error) !== 'ENOSPC') throw error;
        throw new StockadeError('disk_full', "The replica's scratch directory has no room for the archive", {
          hint: 'Give it more, or push the image to a registry.',
        });
      });
      return await use(`${dir}/file`);
    } finally {
      await rm(dir, { recursive: true, force: true });
    }
  }

  /** The object stays meanwhile, even if it is replaced. */
  #hold(project: string, object: string): () => Promise<void> {
    const unpin = this.cache.pin(project, LOOSE + object);
    return () => {
      unpin();
      return this.#dropLoose(project, object);
    };
  }

  #dropLoose(project: string, object: string): Promise<void> {
    const entry = this.cache.get(project, LOOSE + object);
    return this.cache.drop((other) => other === entry);
  }

  async #discard(entries: CacheEntry[]): Promise<void> {
    const named = new Set(this.cache.entries().map(objectOf));
    try {
      for (const object of entries.map(objectOf)) if (!named.has(object)) await this.#bucket.remove(object, NEVER);
    } catch (error) {
      this.#parts.log('an upload was not deleted', error);
    }
  }
}
