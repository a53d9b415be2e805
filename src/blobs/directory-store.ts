import { constants, createReadStream } from 'node:fs';
import { access, mkdir, rm, statfs } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { formatBytes, MiB } from '../core/units.ts';
import type { Bytes } from './byte-reader.ts';
import { syncPath, writeDurably } from './durable-file.ts';
import { type ByteRange, COLD_STORAGE, capitalised, noObject, type ObjectStore, type Purpose } from './object-store.ts';

/** The root is never made here: one that is missing may be a disk that is not mounted. */
export class DirectoryStore implements ObjectStore {
  readonly place: string;
  readonly #root: string;
  readonly #purpose: Purpose;
  readonly #reserveBytes: number;

  constructor(root: string, { place = root, purpose = COLD_STORAGE, reserveBytes = 0 } = {}) {
    this.#purpose = purpose;
    this.#reserveBytes = reserveBytes;
    this.#root = root;
    this.place = place;
  }

  put(name: string, bytes: Bytes, signal: AbortSignal): Promise<void> {
    return this.#change(name, async (path) => {
      await mkdir(dirname(path), { recursive: true, mode: 0o700 });
      await rm(path, { force: true });
      await writeDurably(path, this.#reserveBytes > 0 ? this.#withinRoom(bytes) : bytes, signal);
      for (const dir of [dirname(path), this.#root]) await syncPath(dir);
    });
  }

  async *get(name: string, signal: AbortSignal, range?: ByteRange): AsyncGenerator<Buffer> {
    await access(this.#root).catch((error) => Promise.reject(this.#explain(error)));
    try {
      yield* createReadStream(`${this.#root}/${name}`, { ...range, signal, highWaterMark: MiB });
    } catch (error) {
      throw errnoOf(error) === 'ENOENT' ? noObject(this.#purpose, this.place, name) : this.#explain(error);
    }
  }

  remove(name: string): Promise<void> {
    return this.#change(name, (path) => rm(path, { force: true }));
  }

  async *#withinRoom(bytes: Bytes): Bytes {
    for await (const piece of bytes) {
      const { bavail, bsize } = await statfs(this.#root);
      if (bavail * bsize - piece.length < this.#reserveBytes)
        throw this.#full(`but for the ${formatBytes(this.#reserveBytes)} of host.reserve.disk`);
      yield piece;
    }
  }

  #full(how: string): StockadeError {
    return new StockadeError('disk_full', `${capitalised(this.#purpose.name)} in ${this.place} is full (${how})`, {
      hint: 'Free space there, or name another store in the config.',
    });
  }

  async #change(name: string, change: (path: string) => Promise<void>): Promise<void> {
    try {
      await access(this.#root, constants.W_OK);
      await change(`${this.#root}/${name}`);
    } catch (error) {
      throw this.#explain(error);
    }
  }

  #explain(error: unknown): unknown {
    const errno = errnoOf(error);
    if (!errno) return error;
    if (errno === 'ENOSPC' || errno === 'EDQUOT') return this.#full(errno);
    return new StockadeError('unavailable', `Cannot use ${this.place} for ${this.#purpose.name} (${errno})`, {
      hint: `It must be a directory that the server, which runs with the user id ${process.getuid?.()}, can reach and write.`,
    });
  }
}
