import type { HeldLayer, Storage } from '../catalogue/storage.ts';
import type { Requests, Unpacked } from '../channel/protocol.ts';
import { type Image, SHOWN, type Shown } from '../core/image.ts';
import { Semaphore } from '../core/semaphore.ts';
import { GiB } from '../core/units.ts';
import type { Lives } from './lives.ts';
import type { Workbench, Workbenches, WorkbenchRequest } from './workbenches.ts';

export interface LayerArchivesParts {
  workbenches: Workbenches;
  storage: Storage;
  lives: Lives;
}

export type UnpackOptions = Omit<Requests['applyArchive'], 'root'> & {
  /** Of the new layer. */
  id?: string;
  /** In a cluster, where a layer that is in S3 already is to be. */
  worker?: string;
};

/** The layers that a squash leaves alone. They are most likely a template's, and shared. */
const KEPT_LAYERS = 32;
const SQUASHES_AT_ONCE = 2;

/** A disk has one inode for each 16 KiB of its size, and an empty file takes just the 256 bytes of its inode. */
const DISK_PER_INODE_BYTE = 64;
const DISK_BYTES = { least: GiB, ample: 64 * GiB, most: 8192 * GiB };

/** A disk is sparse, so room costs little. Its size is one of a few, since each new size must be formatted. */
function diskFor(contentBytes: number): number {
  const wanted = Math.max(Math.min(contentBytes * DISK_PER_INODE_BYTE, DISK_BYTES.ample), 2 * contentBytes);
  let size = DISK_BYTES.least;
  while (size < wanted) size *= 4;
  return Math.min(size, DISK_BYTES.most);
}

async function apply(
  bench: Workbench,
  bytes: AsyncIterable<Buffer> | Iterable<Buffer>,
  options: Omit<UnpackOptions, 'id' | 'worker'>,
): Promise<Unpacked> {
  return (await bench.call('applyArchive', { ...options, root: '/' })).upload(bytes);
}

/** Layers as archives, packed and unpacked inside workbenches. */
export class LayerArchives {
  readonly #workbenches: Workbenches;
  readonly #storage: Storage;
  readonly #lives: Lives;
  readonly #squashes = new Semaphore(SQUASHES_AT_ONCE);

  constructor({ workbenches, storage, lives }: LayerArchivesParts) {
    this.#lives = lives;
    this.#workbenches = workbenches;
    this.#storage = storage;
  }

  /** In the `own` format. It throws, and does not just end, if the archive is not whole. */
  async *pack(project: string, show: Shown, signal: AbortSignal, worker?: string): AsyncGenerator<Buffer> {
    const image = { layers: [] };
    const bench = await this.#workbenches.open({ project, purpose: 'packing a layer', image, show, worker, signal });
    try {
      yield* (await bench.call('packLayer', { root: SHOWN })).bytes();
    } finally {
      await bench.close();
    }
  }

  /**
   * Makes a layer that belongs on `under`: a deletion is recorded only of what that has. `bytes` is read to its end,
   * and no layer is made if it throws.
   */
  unpack(
    project: string,
    under: Image,
    bytes: AsyncIterable<Buffer> | Iterable<Buffer>,
    { id, worker, ...options }: UnpackOptions,
    signal: AbortSignal,
  ): Promise<HeldLayer & { unpacked: Unpacked }> {
    const diskBytes = diskFor(options.maxBytes);
    return this.#workbenches.use(
      { project, purpose: 'unpacking a layer', image: under, diskBytes, worker, signal },
      async (bench) => {
        const unpacked = await apply(bench, bytes, options);
        const fleeting = worker !== undefined;
        return { ...(await this.#storage.capture({ sandbox: bench.sandbox.ref }, id, { fleeting })), unpacked };
      },
    );
  }

  /** Makes a kept disk of a layer's archive. After a failure a part of it may be there. */
  unpackDisk(
    request: Required<Pick<WorkbenchRequest, 'project' | 'worker' | 'image' | 'disk' | 'diskBytes' | 'signal'>>,
    bytes: AsyncIterable<Buffer>,
    maxBytes: number,
  ): Promise<void> {
    return this.#workbenches.use({ ...request, purpose: 'unpacking a disk' }, async (bench) => {
      await apply(bench, bytes, { format: 'own', maxBytes });
      await this.#lives.sync(bench.sandbox, { thenEnd: true });
      if (bench.sandbox.gone) throw bench.sandbox.gone;
    });
  }

  /** The same files in fewer layers. The caller holds `image` meanwhile, and the new layer is held until `release`. */
  async squash(
    project: string,
    image: Image,
    signal: AbortSignal,
  ): Promise<{ image: Image; release(): Promise<void> }> {
    const merged = image.layers.slice(KEPT_LAYERS);
    if (merged.length < 2) return { image, release: async () => {} };
    const under = { ...image, layers: image.layers.slice(0, KEPT_LAYERS) };
    const stored = (await this.#storage.list()).filter(({ id }) => merged.includes(id));
    const diskBytes = diskFor(stored.reduce((sum, { bytes }) => sum + bytes, 0));
    const request = { project, purpose: 'merging layers', image: under, diskBytes, signal };
    const { layer, release } = await this.#squashes.run(() =>
      this.#workbenches.use(request, async (bench) => {
        for (const layer of merged) {
          await apply(bench, this.pack(project, { layer }, signal), { format: 'own', maxBytes: diskBytes });
        }
        return bench.commit();
      }),
    );
    return { image: { ...under, layers: [...under.layers, layer] }, release };
  }
}
