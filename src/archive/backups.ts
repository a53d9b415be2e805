import { createHash } from 'node:crypto';
import { createReadStream, mkdirSync, readFileSync, rmSync } from 'node:fs';
import { Readable } from 'node:stream';
import { type Caller, requireOperator } from '../access/caller.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import { embeddedStore } from '../broker/objects/blobs.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { partsOf, type Stored } from '../core/image.ts';
import { FIRST_PROJECT } from '../core/roles.ts';
import { MiB } from '../core/units.ts';
import { VERSION } from '../core/version.ts';
import type { LayerArchives } from '../sandboxes/layer-archives.ts';
import { newKey } from '../secrets/cipher.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import { buildOf, imagesOf, keyOfImage, type Label, type Rows, readRows, stepsOf } from './backup-contents.ts';
import { type Entry, KEY_CONTEXT, writeBackup } from './backup-format.ts';
import { objectsOf } from './cold-copies.ts';
import { stateStore } from './cold-places.ts';

export interface BackupsParts {
  stateDir: string;
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  secrets: Secrets;
  storage: Storage;
  layerArchives: LayerArchives;
  openStore(path: string): Promise<Store>;
  keepingColdObjects<T>(read: () => Promise<T>): Promise<T>;
}

export interface BackupSummary {
  bytes: number;
  sha256: string;
  counts: Record<string, number>;
  /** Cold snapshots in a store outside the data directory. */
  leftOut: number;
  /** Snapshots and paused sandboxes whose memory is on disk. A backup has only their files. */
  memories: number;
  isKeyOutside: boolean;
}

function countsOf({
  templates,
  sandboxes,
  sessions,
  deployments,
  volumes,
  copies,
}: Rows): Pick<BackupSummary, 'counts' | 'leftOut' | 'memories'> {
  const versions = templates.flatMap((template) => template.versions);
  const leftOut = versions.filter(({ id, cold }) => cold && copies.get(id)?.place !== null).length;
  const counts = {
    templates: templates.filter((template) => template.versions.some(({ snapshot }) => !snapshot)).length,
    snapshots: versions.filter(({ snapshot }) => snapshot).length - leftOut,
    'paused sandboxes': sandboxes.filter(({ paused }) => paused).length,
    volumes: volumes.length,
    sessions: sessions.length,
    deployments: deployments.length,
  };
  const memories = [...versions.filter(({ memory }) => memory), ...sandboxes.filter(({ paused }) => paused?.stored)];
  return { counts, leftOut, memories: memories.length };
}

export class Backups {
  readonly #parts: BackupsParts;
  readonly #workDir: string;
  #isBusy = false;

  constructor(parts: BackupsParts) {
    this.#parts = parts;
    this.#workDir = `${parts.stateDir}/backing-up`;
    this.#clear();
  }

  async create(caller: Caller, write: (bytes: Buffer) => Promise<void>, signal: AbortSignal): Promise<BackupSummary> {
    requireOperator(caller);
    if (this.#parts.config.current.cluster) {
      throw new StockadeError(
        'unsupported',
        "A cluster's data is in PostgreSQL and S3, which have backups of their own",
        {
          hint: 'Back up the database, the bucket and the volumes, and keep the master key apart from them.',
        },
      );
    }
    if (this.#isBusy) throw new StockadeError('already_exists', 'Another backup of this server is being made');
    this.#isBusy = true;
    try {
      await this.#parts.audit.recordDurably({ type: 'backup.create', actor: caller.id, message: 'Making a backup' });
      return await this.#parts.keepingColdObjects(() => this.#create(write, signal));
    } finally {
      this.#isBusy = false;
      this.#clear();
    }
  }

  async #create(write: (bytes: Buffer) => Promise<void>, signal: AbortSignal): Promise<BackupSummary> {
    const { store, audit, secrets, storage, openStore } = this.#parts;
    const database = `${this.#workDir}/copy.db`;
    const key = newKey();
    mkdirSync(this.#workDir);
    await store.copyTo(database).catch((cause: unknown) => {
      const message = `The database cannot be copied: ${StockadeError.from(cause).message}`;
      throw new StockadeError('unavailable', message, {
        hint: 'The data directory needs room for a second one.',
        cause,
      });
    });
    // Up to the hold, nothing waits for the event loop. So the head, the master key and what is held all fit the copy.
    const head = readFileSync(audit.checkpoints.keeper.place);
    const { sealed: sealedKey, isKeyOutside } = secrets.sealWithMasterKey(key, KEY_CONTEXT);
    const copy = await openStore(database);
    const rows = await readRows(copy).finally(() => copy.close());
    const release = storage.hold([...imagesOf(rows).flatMap(partsOf), ...rows.volumes.map(({ stored }) => stored)]);
    try {
      const header = { version: VERSION, createdAt: new Date().toISOString(), sealedKey };
      const hash = createHash('sha256');
      let bytes = 0;
      for await (const piece of writeBackup(header, key, this.#entries(head, database, rows, signal))) {
        hash.update(piece);
        bytes += piece.length;
        await write(piece);
      }
      return { bytes, sha256: hash.digest('hex'), ...countsOf(rows), isKeyOutside };
    } finally {
      await release();
    }
  }

  async *#entries(head: Buffer, database: string, rows: Rows, signal: AbortSignal): AsyncGenerator<Entry<Label>> {
    const { storage, layerArchives, stateDir } = this.#parts;
    yield { label: { kind: 'audit-head' }, bytes: Readable.from([head]) };
    yield { label: { kind: 'database' }, bytes: createReadStream(database, { highWaterMark: MiB }) };
    // It holds the keys of whatever is deleted from now on.
    this.#clear();
    const images = imagesOf(rows);
    for (const base of new Set(images.flatMap((image) => image.base ?? []))) {
      const label = { kind: 'base', name: base, build: buildOf(base) ?? '' } as const;
      yield { label, bytes: layerArchives.pack(FIRST_PROJECT, { base }, signal) };
    }
    const stored = new Map<string, Stored>((await storage.list()).map((item) => [item.id, item]));
    for (const image of new Map(images.flatMap(stepsOf).map((step) => [keyOfImage(step), step])).values()) {
      const layer = image.layers.at(-1) as string;
      const labelFor = (storedBytes: number): Label => ({ kind: 'layer', image, storedBytes });
      const { kind, bytes = 0 } = stored.get(layer) ?? {};
      if (kind === 'disk') yield* this.#captured(layer, labelFor, signal);
      else yield { label: labelFor(bytes), bytes: layerArchives.pack(FIRST_PROJECT, { layer }, signal) };
    }
    for (const { stored: id, size_bytes: sizeBytes } of rows.volumes)
      yield* this.#captured(id, () => ({ kind: 'volume', id, sizeBytes }), signal);
    for (const name of [...rows.copies.values()].filter(({ place }) => place === null).flatMap(objectsOf))
      yield { label: { kind: 'cold', name }, bytes: stateStore(stateDir).get(name, signal) };
    for (const { blob: name } of rows.objects)
      yield { label: { kind: 'object', name }, bytes: embeddedStore(stateDir).get(name, signal) };
  }

  /** A disk or a volume may be written to, so it is packed from a copy of one moment. */
  async *#captured(id: string, labelFor: (bytes: number) => Label, signal: AbortSignal): AsyncGenerator<Entry<Label>> {
    const { layer, bytes, release } = await this.#parts.storage.capture({ stored: id });
    try {
      yield { label: labelFor(bytes), bytes: this.#parts.layerArchives.pack(FIRST_PROJECT, { layer }, signal) };
    } finally {
      await release();
    }
  }

  #clear(): void {
    rmSync(this.#workDir, { recursive: true, force: true });
  }
}
