import { isLayerOfBase, layerOfBase, programOfBase } from '../core/base-layer.ts';
import { partsOf, type Stored } from '../core/image.ts';
import type { PoolSpec } from '../worker/seam.ts';
import type { KeptDisks } from './kept-disks.ts';
import type { Label } from './parcels.ts';
import type { Belongings, DepotParts } from './parts.ts';

export function idsOf({ image, disk, memory }: Pick<Belongings, 'image' | 'disk' | 'memory'>): string[] {
  return [...partsOf(image), disk, memory].filter((id) => id !== undefined);
}

/** What is in S3 is on a worker only to save time. */
export class WorkerCaches {
  /** What these start from stays. */
  pools: PoolSpec[] = [];
  readonly #parts: DepotParts;
  readonly #disks: KeptDisks;
  readonly #pins = new Set<string[]>();
  readonly #usedAtMs = new Map<string, number>();

  constructor(parts: DepotParts, disks: KeptDisks) {
    this.#parts = parts;
    this.#disks = disks;
  }

  /** No worker loses these meanwhile. */
  async using<T>(ids: string[], task: () => Promise<T>): Promise<T> {
    this.#pins.add(ids);
    try {
      return await task();
    } finally {
      this.#pins.delete(ids);
      for (const id of ids) if (this.#parts.parcels.labelOf(id)) this.#usedAtMs.set(id, Date.now());
    }
  }

  forget(id: string): void {
    this.#usedAtMs.delete(id);
  }

  /** A worker that has a base as a layer has the base. */
  noteBases(worker: string): void {
    const { fleet, parcels } = this.#parts;
    for (const base of parcels.bases)
      if (fleet.holdersOf(layerOfBase(base)).includes(worker)) fleet.noteStored(worker, base);
  }

  /** Deletes what went out of use, or out of date, while the worker was away. */
  async sweep(worker: string): Promise<void> {
    const { above, fleet, parcels } = this.#parts;
    for (const { kind, id } of await fleet.on(worker).stored(null)) {
      const isStray = isLayerOfBase(id)
        ? ![...parcels.bases].some((base) => layerOfBase(base) === id)
        : above().isStray({ kind, id });
      if (isStray && kind !== 'volume') await this.#disks.removeFrom(worker, id);
      else if (kind === 'disk') await this.#disks.turns.run(id, () => this.#disks.dropIfStale(worker, id));
    }
  }

  /** Frees about so much if it can, from what has gone unused for longest. */
  async evict(worker: string, wantedBytes: number): Promise<void> {
    const { fleet, parcels } = this.#parts;
    const bases = new Map([...parcels.bases].map((base) => [layerOfBase(base), base]));
    const labelOf = ({ id }: Stored): Label | undefined => parcels.labelOf(bases.get(id) ?? id);
    const usedAtMs = (file: Stored): number => this.#usedAtMs.get(labelOf(file)?.id ?? '') ?? 0;
    const copies = (await fleet.on(worker).stored(null)).filter((file) => file.kind !== 'base' && labelOf(file));
    let freed = 0;
    for (const file of copies.sort((a, b) => usedAtMs(a) - usedAtMs(b))) {
      const label = labelOf(file);
      if (freed >= wantedBytes) return;
      if (label && (await this.#evictOne(worker, file.id, label))) freed += file.bytes;
    }
  }

  async #evictOne(worker: string, id: string, label: Label): Promise<boolean> {
    // Which guest bundle a fork or a dozing sandbox needs is known only to the worker.
    if (programOfBase(label.id) || this.#isInUse(worker, label.id)) return false;
    if (label.kind === 'disk') return this.#disks.turns.run(id, () => this.#disks.vacate(id, worker));
    this.#parts.fleet.noteStored(worker, label.id, false);
    await this.#disks.removeFrom(worker, id);
    return true;
  }

  #isInUse(worker: string, id: string): boolean {
    const { above, fleet } = this.#parts;
    const running = fleet.sandboxesOn(worker).flatMap((ref) => above().belongingsOf(ref) ?? []);
    return [...this.#pins, ...this.pools.map(idsOf), ...running.map(idsOf)].some((ids) => ids.includes(id));
  }
}
