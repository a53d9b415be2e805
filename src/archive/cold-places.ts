import { mkdirSync } from 'node:fs';
import { clusterFolder } from '../blobs/cluster-bucket.ts';
import { DirectoryStore } from '../blobs/directory-store.ts';
import type { ObjectStore } from '../blobs/object-store.ts';
import { S3Store } from '../blobs/s3-store.ts';
import type { Config } from '../config/config.ts';
import { StockadeError } from '../core/errors.ts';
import type { Poster } from '../core/post.ts';

/** It shares a disk with the audit log, without which the server refuses everything. */
export function stateStore(stateDir: string, reserveBytes = 0): ObjectStore {
  mkdirSync(`${stateDir}/cold`, { recursive: true, mode: 0o700 });
  return new DirectoryStore(`${stateDir}/cold`, { place: "the data directory's state/cold", reserveBytes });
}

/** The folder in the state directory or in a cluster's bucket, whose place is null, and the one store outside that the config may name. */
export class ColdPlaces {
  readonly #stateDir: string;
  readonly #config: () => Config;
  readonly #post: Poster;

  constructor(stateDir: string, config: () => Config, post: Poster) {
    this.#stateDir = stateDir;
    this.#config = config;
    this.#post = post;
  }

  /** Where new copies go. */
  get current(): string | null {
    return this.#outside()?.place ?? null;
  }

  /** If the config now names another store outside, the operator has moved the objects there. */
  storeAt(place: string | null): ObjectStore {
    const store = place === null ? this.#own() : this.#outside();
    if (store) return store;
    throw new StockadeError('unavailable', `The cold copy is in ${place}, which the server's config does not name`, {
      hint: 'Put it under coldStorage, and run "stockade reload".',
    });
  }

  #own(): ObjectStore {
    const { cluster, host } = this.#config();
    return cluster ? clusterFolder(cluster, 'cold', this.#post) : stateStore(this.#stateDir, host.reserve.diskBytes);
  }

  #outside(): ObjectStore | undefined {
    const { directory, s3 } = this.#config().coldStorage;
    if (s3) return new S3Store(s3, this.#post);
    return directory ? new DirectoryStore(directory) : undefined;
  }
}
