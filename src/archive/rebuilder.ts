import type { Bytes } from '../blobs/byte-reader.ts';
import type { Storage } from '../catalogue/storage.ts';
import { StockadeError } from '../core/errors.ts';
import type { Image } from '../core/image.ts';
import { FIRST_PROJECT } from '../core/roles.ts';
import { GiB } from '../core/units.ts';
import type { LayerArchives } from '../sandboxes/layer-archives.ts';
import type { Workbenches } from '../sandboxes/workbenches.ts';
import { buildOf, keyOfImage, type Label } from './backup-contents.ts';
import { roomFor } from './layer-room.ts';

export interface RebuilderParts {
  storage: Storage;
  layerArchives: LayerArchives;
  workbenches: Workbenches;
}

const LARGEST_BASE_BYTES = 32 * GiB;
const VOLUME_PATH = '/volume';

/**
 * Makes a backup's layers and volumes again, under new ids: the old ones may still be on this machine, and belong to the
 * data directory that was there before. All that it makes is held until `discard`.
 */
export class Rebuilder {
  readonly #parts: RebuilderParts;
  readonly #usesHostBases: boolean;
  readonly #signal = new AbortController().signal;
  readonly #images = new Map<string, Image>([[keyOfImage({ layers: [] }), { layers: [] }]]);
  readonly #volumes = new Map<string, string>();
  readonly #releases: (() => Promise<void>)[] = [];

  /** A replica's host runs no sandbox, so its bases are of no use. */
  constructor(parts: RebuilderParts, { usesHostBases = true } = {}) {
    this.#usesHostBases = usesHostBases;
    this.#parts = parts;
  }

  /** Layers that were not in the backup, being in cold storage, get ids too. */
  imageFor(old: Image): Image {
    const key = keyOfImage(old);
    let image = this.#images.get(key);
    if (image || old.layers.length === 0) return image ?? old;
    const under = this.#under(old);
    image = { ...under, layers: [...under.layers, this.#parts.storage.newId()] };
    this.#images.set(key, image);
    return image;
  }

  volumeFor(old: string): string {
    return this.#volumes.get(old) ?? old;
  }

  /** `version` is of the Stockade that made the backup. */
  async take(label: Label, bytes: Bytes, version: string): Promise<void> {
    if (label.kind === 'base') return this.#base(label.name, label.build, bytes);
    if (label.kind === 'layer')
      return this.#unpack(label.image, this.#under(label.image), bytes, roomFor(label.storedBytes));
    if (label.kind === 'volume') return this.#volume(label.id, label.sizeBytes, bytes);
    throw new StockadeError('unsupported', `This backup is of Stockade ${version}`, { hint: 'Upgrade Stockade.' });
  }

  async #base(base: string, build: string, bytes: Bytes): Promise<void> {
    const old = { base, layers: [] };
    if (!this.#usesHostBases || buildOf(base) !== build)
      return this.#unpack(old, { layers: [] }, bytes, LARGEST_BASE_BYTES);
    this.#releases.push(this.#parts.storage.hold([base]));
    // Booting on it is what tells root that it is needed.
    await this.#parts.workbenches.use({ ...this.#bench, image: old }, async () => {});
  }

  async #volume(old: string, sizeBytes: number, bytes: Bytes): Promise<void> {
    const { storage, workbenches } = this.#parts;
    const stored = storage.newId();
    this.#releases.push(storage.hold([stored]));
    await storage.createVolume(stored, sizeBytes);
    const volumes = [{ volume: { stored }, path: VOLUME_PATH, readOnly: false }];
    await workbenches.use({ ...this.#bench, image: { layers: [] }, volumes }, async (bench) => {
      const call = await bench.call('applyArchive', { root: VOLUME_PATH, format: 'own', maxBytes: roomFor(sizeBytes) });
      await call.upload(bytes);
    });
    this.#volumes.set(old, stored);
  }

  async discard(): Promise<void> {
    for (const release of this.#releases.splice(0).reverse()) await release();
  }

  get #bench() {
    return { project: FIRST_PROJECT, purpose: 'restoring a backup', signal: this.#signal };
  }

  #under(old: Image): Image {
    return this.imageFor({ ...old, layers: old.layers.slice(0, -1) });
  }

  async #unpack(old: Image, under: Image, bytes: Bytes, maxBytes: number): Promise<void> {
    const options = { format: 'own', maxBytes } as const;
    const { layer, release } = await this.#parts.layerArchives.unpack(
      FIRST_PROJECT,
      under,
      bytes,
      options,
      this.#signal,
    );
    this.#releases.push(release);
    this.#images.set(keyOfImage(old), { ...under, layers: [...under.layers, layer] });
  }
}
