import { createReadStream, mkdirSync, readdirSync, renameSync } from 'node:fs';
import { open, rm, statfs } from 'node:fs/promises';
import { BuildCache, type CacheEntry } from '../catalogue/build-cache.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { errnoOf, StockadeError, tolerating } from '../core/errors.ts';
import { randomHex, sha256 } from '../core/ids.ts';
import { formatBytes, MiB } from '../core/units.ts';
import type { Store } from '../store/store.ts';

export interface UploadsParts {
  stateDir: string;
  store: Store;
  config: LiveConfig;
  storage: Pick<Storage, 'requireRoom'>;
}

/** How much is written between two looks at the room that is left. */
export const CHECK_BYTES = 16 * MiB;

const diskFull = (): StockadeError =>
  new StockadeError('disk_full', "The server's disk has no room for the upload", {
    hint: 'Free some with "stockade prune".',
  });

export function notUploaded(): never {
  throw new StockadeError('not_found', 'Its files have not been uploaded, or have been pruned since', {
    hint: 'Start the build again.',
  });
}

export function requireWithinLimit(config: LiveConfig, bytes: number): void {
  const { maxUploadBytes } = config.current.build;
  if (bytes <= maxUploadBytes) return;
  throw new StockadeError('too_large', `The upload is larger than ${formatBytes(maxUploadBytes)}, the limit`, {
    hint: 'Leave files out with .dockerignore, or raise build.maxUpload in the config.',
  });
}

/** Files that builds copy from. The server stores their bytes and never reads into them. */
export type Uploads = Pick<DiskUploads, keyof DiskUploads>;

export class DiskUploads {
  readonly cache: BuildCache;
  readonly #parts: UploadsParts;
  readonly #dir: string;

  constructor(parts: UploadsParts) {
    this.#parts = parts;
    this.#dir = `${parts.stateDir}/uploads`;
    this.cache = new BuildCache(parts.store, 'upload', (entries) => this.#discard(entries));
  }

  /** A crash may have left a file with no row, and a restore a row with no file. */
  async load(): Promise<void> {
    mkdirSync(this.#dir, { recursive: true, mode: 0o700 });
    await this.cache.load();
    const files = new Set(readdirSync(this.#dir).map((name) => `${this.#dir}/${name}`));
    await this.cache.drop(({ project, key }) => !files.delete(this.#pathOf(project, key)));
    for (const path of files) await rm(path, { force: true });
  }

  /** `key` may be a function, which is called once all the bytes have come. A cut source stores nothing. */
  async put(
    project: string,
    key: string | (() => string),
    source: AsyncIterable<Buffer>,
    { template, declaredBytes = 0 }: { template?: string; declaredBytes?: number } = {},
  ): Promise<void> {
    const temporary = this.#temporaryPath();
    try {
      requireWithinLimit(this.#parts.config, declaredBytes);
      await this.#requireRoom(project, declaredBytes, declaredBytes);
      const bytes = await this.#write(project, temporary, source);
      const name = typeof key === 'string' ? key : key();
      renameSync(temporary, this.#pathOf(project, name));
      await this.cache.put({ project, key: name, layers: [], bytes }, template);
    } catch (error) {
      await rm(temporary, { force: true });
      throw errnoOf(error) === 'ENOSPC' ? diskFull() : error;
    }
  }

  require(project: string, key: string): CacheEntry {
    return this.cache.get(project, key) ?? notUploaded();
  }

  /** For what cannot be read in order. */
  async withFile<T>(project: string, key: string, use: (path: string) => Promise<T>): Promise<T> {
    this.require(project, key);
    return use(this.#pathOf(project, key));
  }

  async *read(project: string, key: string): AsyncGenerator<Buffer> {
    this.require(project, key);
    yield* createReadStream(this.#pathOf(project, key), { highWaterMark: MiB / 4 });
  }

  async #write(project: string, path: string, source: AsyncIterable<Buffer>): Promise<number> {
    const file = await open(path, 'wx', 0o600);
    let bytes = 0;
    let checkedBytes = 0;
    try {
      for await (const chunk of source) {
        requireWithinLimit(this.#parts.config, (bytes += chunk.length));
        if (bytes - checkedBytes >= CHECK_BYTES) await this.#requireRoom(project, (checkedBytes = bytes), CHECK_BYTES);
        await file.writeFile(chunk);
      }
      await this.#parts.storage.requireRoom(project, bytes);
      await file.datasync();
    } finally {
      await file.close();
    }
    return bytes;
  }

  async #requireRoom(project: string, totalBytes: number, comingBytes: number): Promise<void> {
    const { storage, config } = this.#parts;
    const { bavail, bsize } = await statfs(this.#dir);
    if (bavail * bsize - comingBytes < config.current.host.reserve.diskBytes) throw diskFull();
    await storage.requireRoom(project, totalBytes);
  }

  async #discard(entries: CacheEntry[]): Promise<void> {
    for (const { project, key } of entries) {
      // It may be uploaded anew at any moment, so the name is given up in the same turn as it is found unused.
      if (this.cache.get(project, key)) continue;
      const aside = this.#temporaryPath();
      tolerating(['ENOENT'], () => renameSync(this.#pathOf(project, key), aside));
      await rm(aside, { force: true });
    }
  }

  #pathOf(project: string, key: string): string {
    return `${this.#dir}/${sha256(`${project} ${key}`)}`;
  }

  #temporaryPath(): string {
    return `${this.#dir}/${randomHex(20)}.part`;
  }
}
