import { type Bytes, drain } from '../blobs/byte-reader.ts';
import { openStream, type Seal, sealStream } from '../blobs/sealed-stream.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { Image } from '../core/image.ts';
import { newKey } from '../secrets/cipher.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { ColdTables } from '../store/cold-tables.ts';
import { scrub } from '../store/scrub.ts';
import type { Store } from '../store/store.ts';
import type { ColdPlaces } from './cold-places.ts';

export type ColdCopy = ColdTables['cold_copies'];

export const layerSizesOf = (copy: ColdCopy): number[] => JSON.parse(copy.layer_sizes);
const objectOf = ({ owner, id }: ColdCopy, index: number): string => `${owner}/${id}.${index}`;

/** What a cold snapshot still needs on this machine: its base, or the layer that a restore has made of that. */
export function groundOf(image: Image, copy: ColdCopy): Image {
  return { ...image, layers: image.layers.slice(0, image.layers.length - layerSizesOf(copy).length) };
}

export const objectsOf = (copy: ColdCopy): string[] => layerSizesOf(copy).map((_, index) => objectOf(copy, index));

/** It is missing or damaged. Any other failure is the store's, and says nothing of the copy. */
export function isFaultOfCopy(error: unknown): boolean {
  return ['not_found', 'invalid_argument'].includes(StockadeError.from(error).code);
}

/** A request that was cut off may still land after its object has been removed, but not later than this. */
const LATE_WRITE_MS = 600_000;

const keyContext = (version: string): string => `cold ${version}`;

export interface ColdCopiesParts {
  store: Store;
  secrets: Pick<Secrets, 'seal' | 'unseal'>;
  places: ColdPlaces;
  /** Names this data directory among all that share a store. */
  owner: string;
}

/**
 * Snapshots' copies in cold storage. Only the objects of a row that has no key are ever removed, and no store is ever
 * listed, so a crash leaves nothing that is not known and nobody else's objects are touched. One call at a time for each version.
 */
export class ColdCopies {
  readonly #parts: ColdCopiesParts;
  /** By version. */
  readonly #whole = new Map<string, ColdCopy>();
  readonly #leftovers = new Set<ColdCopy>();

  constructor(parts: ColdCopiesParts) {
    this.#parts = parts;
  }

  async load(): Promise<void> {
    for (const copy of await this.#db.selectFrom('cold_copies').selectAll().execute()) {
      if (copy.sealed_key) this.#whole.set(copy.version, copy);
      else this.#leftovers.add(copy);
    }
    // The last server may have died in the middle of destroying a key.
    if (this.#leftovers.size > 0) await this.#eraseOldKeys();
  }

  of(version: string): ColdCopy | undefined {
    return this.#whole.get(version);
  }

  all(): ColdCopy[] {
    return [...this.#whole.values()];
  }

  /** Those whose objects are due to be removed. */
  leftovers(): ColdCopy[] {
    return [...this.#leftovers].filter(({ swept_at }) => (swept_at ?? 0) + LATE_WRITE_MS <= Date.now());
  }

  /** It came with a restored or copied database, and its objects are another server's. */
  isBorrowed({ owner, place }: ColdCopy): boolean {
    return place !== null && owner !== this.#parts.owner;
  }

  /** Makes a copy under a new key, in place of any other. */
  write(version: string, sizes: number[], layer: (index: number) => Bytes, signal: AbortSignal): Promise<void> {
    const sealed_key = this.#parts.secrets.seal(newKey(), keyContext(version));
    const draft = { version, layer_sizes: JSON.stringify(sizes), sealed_key };
    return this.#write(draft, (index) => sealStream(this.#sealOf(draft, index), layer(index)), signal);
  }

  /** Gives a borrowed copy objects of this server's own, and leaves the other's as they are. */
  adopt(copy: ColdCopy, signal: AbortSignal): Promise<void> {
    return this.#write(copy, (index) => this.#get(copy, index, signal), signal);
  }

  read(copy: ColdCopy, index: number, signal: AbortSignal): Bytes {
    const what = `The object ${objectOf(copy, index)} in cold storage`;
    return openStream(this.#sealOf(copy, index), this.#get(copy, index, signal), what);
  }

  /** Whether it is where a new one would go, and can be read from end to end. */
  async isGood(copy: ColdCopy, signal: AbortSignal): Promise<boolean> {
    if (copy.place !== this.#parts.places.current || this.isBorrowed(copy)) return false;
    return this.#verify(copy, signal).then(
      () => true,
      (error: unknown) => (isFaultOfCopy(error) ? false : Promise.reject(error)),
    );
  }

  /** It needs no store. The objects are of no use from here on, and are left to `remove`. */
  async destroyKey(version: string): Promise<void> {
    if (this.#whole.has(version)) await this.#replace(version, undefined);
  }

  async remove(leftover: ColdCopy, signal: AbortSignal): Promise<void> {
    if (!this.isBorrowed(leftover)) {
      const store = this.#parts.places.storeAt(leftover.place);
      for (const name of objectsOf(leftover)) await store.remove(name, signal);
    }
    if (leftover.bytes === 0 && leftover.swept_at === null) {
      leftover.swept_at = Date.now();
      await this.#db.updateTable('cold_copies').set(leftover).where('id', '=', leftover.id).execute();
    } else {
      await this.#db.deleteFrom('cold_copies').where('id', '=', leftover.id).execute();
      this.#leftovers.delete(leftover);
    }
  }

  get #db(): Store['db'] {
    return this.#parts.store.db;
  }

  async #write(
    { version, layer_sizes, sealed_key }: Pick<ColdCopy, 'version' | 'layer_sizes' | 'sealed_key'>,
    sealedLayer: (index: number) => Bytes,
    signal: AbortSignal,
  ): Promise<void> {
    const { places, owner } = this.#parts;
    const unfinished = { bytes: 0, sealed_key: null, swept_at: null };
    const row = { id: randomHex(32), version, owner, place: places.current, layer_sizes, ...unfinished };
    const store = places.storeAt(row.place);
    const copy: ColdCopy = { ...row, sealed_key };
    async function* counted(source: Bytes): Bytes {
      for await (const piece of source) {
        copy.bytes += piece.length;
        yield piece;
      }
    }
    await this.#db.insertInto('cold_copies').values(row).execute();
    try {
      await this.#parts.store.sync();
      for (const [index, name] of objectsOf(row).entries()) await store.put(name, counted(sealedLayer(index)), signal);
      await this.#verify(copy, signal);
      await this.#replace(version, copy);
    } catch (error) {
      if (this.#whole.get(version) !== copy) this.#leftovers.add(row);
      throw error;
    }
  }

  async #replace(version: string, copy: ColdCopy | undefined): Promise<void> {
    const former = this.#whole.get(version);
    await this.#db.transaction().execute(async (tx) => {
      await tx.updateTable('cold_copies').set({ sealed_key: null }).where('version', '=', version).execute();
      if (copy) await tx.updateTable('cold_copies').set(copy).where('id', '=', copy.id).execute();
    });
    if (copy) this.#whole.set(version, copy);
    else this.#whole.delete(version);
    await this.#parts.store.sync();
    if (!former) return;
    await this.#eraseOldKeys();
    this.#leftovers.add({ ...former, sealed_key: null });
  }

  #eraseOldKeys(): Promise<void> {
    return scrub(this.#parts.store, ['cold_copies']);
  }

  async #verify(copy: ColdCopy, signal: AbortSignal): Promise<void> {
    for (const index of layerSizesOf(copy).keys()) await drain(this.read(copy, index, signal));
  }

  #get(copy: ColdCopy, index: number, signal: AbortSignal): Bytes {
    return this.#parts.places.storeAt(copy.place).get(objectOf(copy, index), signal);
  }

  #sealOf({ version, sealed_key }: Pick<ColdCopy, 'version' | 'sealed_key'>, index: number): Seal {
    if (!sealed_key) throw new StockadeError('internal', 'The key of the cold copy has been destroyed');
    return { key: this.#parts.secrets.unseal(sealed_key, keyContext(version)), context: `${version} ${index}` };
  }
}
