import { type Caller, requireRole } from '../access/caller.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { EventType } from '../audit/event.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { Found, Version } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { partsOf } from '../core/image.ts';
import { Semaphore } from '../core/semaphore.ts';
import { Turns } from '../core/turns.ts';
import type { LayerArchives } from '../sandboxes/layer-archives.ts';
import { type ColdCopies, type ColdCopy, groundOf, isFaultOfCopy, layerSizesOf } from './cold-copies.ts';
import { roomFor } from './layer-room.ts';

export interface ColdSnapshotsParts {
  audit: AuditLog;
  catalogue: Catalogue;
  storage: Storage;
  layerArchives: LayerArchives;
}

const WRITES_AT_ONCE = 2;

/**
 * A snapshot is marked cold only once its copy has been read back, and warm only once its layers are on disk. It keeps
 * the copy until it is deleted, since a backup may count on it.
 */
export class ColdSnapshots {
  readonly #parts: ColdSnapshotsParts;
  readonly #copies: ColdCopies;
  readonly #closing = new AbortController();
  /** These two are by version. */
  readonly #turns = new Turns<string>();
  readonly #jobs = new Map<string, AbortController>();
  readonly #layerTurns = new Turns<string>();
  readonly #writes = new Semaphore(WRITES_AT_ONCE);

  constructor(parts: ColdSnapshotsParts, copies: ColdCopies) {
    this.#parts = parts;
    this.#copies = copies;
    parts.storage.addRoots(() => this.#grounds());
    parts.catalogue.onCold((template, version) => this.#fetch({ template, version }));
  }

  /** The last server may have died between deleting a snapshot and destroying its key. */
  async recover(): Promise<void> {
    const known = new Set(this.all().map(({ version }) => version.id));
    for (const { version } of this.#copies.all()) if (!known.has(version)) await this.#copies.destroyKey(version);
  }

  async close(): Promise<void> {
    this.#closing.abort(new StockadeError('unavailable', 'The server is stopping'));
    for (const job of this.#jobs.values()) job.abort(this.#closing.signal.reason);
    await Promise.all([...this.#jobs.keys()].map((id) => this.#turns.run(id, async () => {})));
  }

  get isBusy(): boolean {
    return this.#jobs.size > 0;
  }

  /** What a version takes in cold storage. */
  bytesOf(version: string): number {
    return this.#copies.of(version)?.bytes ?? 0;
  }

  async archive(caller: Caller, reference: string): Promise<Found> {
    requireRole(caller, 'runner', 'admin');
    const found = this.#parts.catalogue.resolve(caller.project, reference);
    if (!found.version.snapshot)
      throw new StockadeError('invalid_argument', `${reference} is a template, and only snapshots go to cold storage`);
    await this.send(found, caller.id, () => true);
    return found;
  }

  /** `isWanted` is asked before the copy is made, and again after. */
  send(found: Found, actor: string | undefined, isWanted: () => boolean): Promise<void> {
    const { catalogue } = this.#parts;
    const { template, version } = found;
    return this.#job(version, async (signal) => {
      if (version.cold || !isWanted()) return;
      const what = version.memory ? ', which keeps its files and not its memory' : '';
      await this.#record('snapshot.archive', found, actor, `Moving the snapshot # to cold storage${what}`);
      await this.#writes.run(() => this.#copy(found, signal));
      signal.throwIfAborted();
      if (isWanted()) await catalogue.setCold(template, version, true);
    });
  }

  /** Gives a snapshot whose copy is another server's one of its own. */
  adopt(found: Found): Promise<void> {
    const { version } = found;
    return this.#job(version, async (signal) => {
      const copy = this.#copies.of(version.id);
      if (!copy || !this.#copies.isBorrowed(copy)) return;
      await this.#copies.adopt(copy, signal);
      await this.#record(
        'snapshot.archive',
        found,
        undefined,
        "The snapshot # now has a cold copy of this server's own",
      );
    });
  }

  /** For a version that is being deleted. */
  destroyKey(version: string): Promise<void> {
    this.#jobs.get(version)?.abort(deleted());
    return this.#turns.run(version, () => this.#copies.destroyKey(version));
  }

  async #copy({ template, version }: Found, signal: AbortSignal): Promise<void> {
    const { storage, layerArchives } = this.#parts;
    const { image } = version.environment;
    const kept = this.#copies.of(version.id);
    if (kept && (await this.#copies.isGood(kept, signal))) return;
    const stored = new Map((await storage.list()).map(({ id, bytes }) => [id, bytes]));
    const sizes = image.layers.map((layer) => stored.get(layer) ?? 0);
    // The lower layers are likely to be shared, and so to stay on this machine too.
    const addedBytes = sizes.slice(0, -1).reduce((sum, size) => sum + size, 0);
    if (addedBytes > 0) await storage.requireRoom(template.project, addedBytes);
    const pack = (index: number) =>
      layerArchives.pack(template.project, { layer: image.layers[index] as string }, signal);
    await this.#copies.write(version.id, sizes, pack, signal);
  }

  #fetch(found: Found): Promise<void> {
    const { catalogue, storage } = this.#parts;
    const { template, version } = found;
    return this.#job(version, async (signal) => {
      if (!version.cold) return;
      const copy = this.#copies.of(version.id);
      if (!copy) throw new StockadeError('internal', 'The snapshot is cold, and no copy of it is known');
      await this.#record('snapshot.fetch', found, undefined, 'Fetching the snapshot # from cold storage');
      const release = storage.hold(partsOf(version.environment.image));
      try {
        for (const index of layerSizesOf(copy).keys()) await this.#fetchLayer(found, copy, index, signal);
        await catalogue.setCold(template, version, false);
      } catch (cause) {
        const { code, message } = StockadeError.from(cause);
        // The snapshot does exist, and the request is sound.
        const shown = isFaultOfCopy(cause) ? 'unavailable' : code;
        throw new StockadeError(shown, `The snapshot cannot be fetched from cold storage: ${message}`, { cause });
      } finally {
        await release();
      }
    });
  }

  /** Other snapshots and templates may share the layer, and have kept it or be fetching it. */
  #fetchLayer({ template, version }: Found, copy: ColdCopy, index: number, signal: AbortSignal): Promise<void> {
    const { storage, layerArchives } = this.#parts;
    const { image } = version.environment;
    const depth = groundOf(image, copy).layers.length + index;
    const [id, size] = [image.layers[depth] as string, layerSizesOf(copy)[index] as number];
    return this.#layerTurns.run(id, async () => {
      if ((await storage.list()).some((stored) => stored.id === id)) return;
      // The copy counts already, and a snapshot that fitted the quota before it went cold must be able to come back.
      await storage.requireRoom(template.project, Math.max(0, size - copy.bytes));
      const under = { ...image, layers: image.layers.slice(0, depth) };
      const bytes = this.#copies.read(copy, index, signal);
      const options = { format: 'own', id, maxBytes: roomFor(size) } as const;
      await (await layerArchives.unpack(template.project, under, bytes, options, signal)).release();
    });
  }

  #job(version: Version, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    return this.#turns.run(version.id, async () => {
      this.#closing.signal.throwIfAborted();
      if (!this.all().some((found) => found.version.id === version.id)) throw deleted();
      const job = new AbortController();
      this.#jobs.set(version.id, job);
      await work(job.signal)
        .catch((error: unknown) => Promise.reject(job.signal.reason ?? error))
        .finally(() => this.#jobs.delete(version.id));
    });
  }

  all(): Found[] {
    const all = this.#parts.catalogue.all();
    return all.flatMap((template) =>
      template.versions.flatMap((version) => (version.snapshot ? { template, version } : [])),
    );
  }

  #grounds(): string[] {
    return this.all().flatMap(({ version }) => {
      const copy = version.cold && this.#copies.of(version.id);
      return copy ? partsOf(groundOf(version.environment.image, copy)) : [];
    });
  }

  #record(type: EventType, found: Found, actor: string | undefined, message: string): Promise<void> {
    const { template, version } = found;
    const details = { template: template.id, version: version.id };
    const event = { type, project: template.project, actor, message: message.replace('#', nameOf(found)), details };
    return this.#parts.audit.record(event);
  }
}

const deleted = (): StockadeError => new StockadeError('not_found', 'The snapshot has been deleted');

export const nameOf = ({ template }: Found): string => template.name ?? template.id;
