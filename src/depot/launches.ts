import { setImmediate } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { withUndo } from '../core/undo-stack.ts';
import { isCourier, type Started, type StartRequest } from '../worker/seam.ts';
import type { KeptDisks } from './kept-disks.ts';
import type { Belongings, DepotParts } from './parts.ts';
import type { Shipments } from './shipments.ts';
import { idsOf, type WorkerCaches } from './worker-caches.ts';

/** Another worker may do better. */
const LOCAL_FAILURES = ['exhausted', 'disk_full', 'memory_unusable'];
const MAX_WORKERS_TRIED = 4;
/** More than all else that speaks for a worker, but for its being full. */
const HOME_SCORE = 10;

/** Starts each sandbox on a worker, to which it first brings whatever files that lacks. */
export class Launches {
  readonly #parts: DepotParts;
  readonly #shipments: Shipments;
  readonly #disks: KeptDisks;
  readonly #caches: WorkerCaches;

  constructor(parts: DepotParts, shipments: Shipments, disks: KeptDisks, caches: WorkerCaches) {
    this.#parts = parts;
    this.#shipments = shipments;
    this.#disks = disks;
    this.#caches = caches;
  }

  start(request: StartRequest): Promise<Started> {
    const { image, limits, memory, worker, payer, volumes, fromDisk } = request;
    // The depot's own, which must not wait for the depot.
    if (worker && isCourier(request) && volumes.length === 0) return this.#parts.fleet.startOn(worker, request);
    const disk = fromDisk ? request.disk : undefined;
    const needs = { project: payer.project, image, limits, memory, disk };
    const start = (): Promise<Started> => this.#startSomewhere(request, needs);
    const ids = [...idsOf(needs), ...Object.values(request.shown ?? {})];
    return this.#caches.using(ids, disk ? () => this.#disks.turns.run(disk, start) : start);
  }

  async #startSomewhere(request: StartRequest, needs: Belongings): Promise<Started> {
    const homes = this.#homesOf(request, needs);
    const except: string[] = [];
    const place = (): string =>
      this.#parts.fleet.place(request, { except, prefer: (name) => (homes.includes(name) ? HOME_SCORE : 0) }).name;
    let first: unknown;
    for (let worker = place(); ; ) {
      try {
        return await this.#startOn(worker, request, needs);
      } catch (error) {
        const { code } = StockadeError.from(error);
        // A resume is worth the wait until the start that is in doubt cannot be running. A create is quicker made anew.
        const isCutOff = code === 'unavailable' && needs.disk !== undefined && (await this.#isAway(worker));
        if (!isCutOff && !LOCAL_FAILURES.includes(code)) throw error;
        // A worker that is only full is worth waiting for.
        first = code === 'exhausted' ? error : (first ?? error);
        if (except.push(worker) === MAX_WORKERS_TRIED) throw first;
        try {
          worker = place();
        } catch {
          throw first;
        }
      }
    }
  }

  /** A link's calls fail just before the fleet hears that it has closed. */
  async #isAway(worker: string): Promise<boolean> {
    await setImmediate();
    return !this.#parts.fleet.members().some(({ name, state }) => name === worker && state === 'ready');
  }

  /** The workers that have its disk, or else the newest of its files that are not in S3. */
  #homesOf({ shown }: StartRequest, { image, disk, memory }: Belongings): string[] {
    const { fleet, parcels } = this.#parts;
    if (disk) return [this.#disks.homeOf(disk) ?? []].flat();
    const newest = [memory, image.layers.at(-1), ...Object.values(shown ?? {})];
    const fleeting = newest.find((id) => id !== undefined && !parcels.labelOf(id));
    return fleeting ? fleet.holdersOf(fleeting) : [];
  }

  async #startOn(worker: string, request: StartRequest, needs: Belongings): Promise<Started> {
    const { fleet } = this.#parts;
    const { project, image, disk, memory } = needs;
    await this.#shipments.bringImage(worker, project, image);
    if (request.shown) await this.#shipments.bringShown(worker, project, request.shown);
    if (!disk) {
      if (memory) await this.#shipments.bringMemory(worker, memory, needs);
      return fleet.startOn(worker, request);
    }
    await this.#disks.bring(worker, { ...needs, disk });
    return withUndo(async (undo) => {
      const started = await fleet.startOn(worker, request);
      undo(() => fleet.stop(request));
      // Not before, since a start that fails leaves the sandbox paused, with the files that were acknowledged.
      await this.#disks.ranOn(disk);
      return started;
    });
  }
}
