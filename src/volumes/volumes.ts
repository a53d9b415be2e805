import { type Caller, requireRole } from '../access/caller.ts';
import type { Projects } from '../access/projects.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Storage } from '../catalogue/storage.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { VolumeMount } from '../core/image.ts';
import { Turns } from '../core/turns.ts';
import { formatExactBytes } from '../core/units.ts';
import { listed, shown } from '../policy/wording.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Store } from '../store/store.ts';
import { hostDirectoriesFor } from './host-directories.ts';
import { requireVolumeAccess } from './permission.ts';
import type { Volume } from './volume.ts';
import type { VolumeBenches } from './volume-benches.ts';

export interface VolumesParts {
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  projects: Projects;
  storage: Storage;
  sandboxes: Sandboxes;
  benches: VolumeBenches;
}

/** A volume's file is made before its row and removed after it, so a crash leaves at most a file for the next sweep. */
export class Volumes {
  readonly #parts: VolumesParts;
  readonly #byId = new Map<string, Volume>();
  /** These can no longer be found, and their files must stay until their rows have gone. */
  readonly #leaving = new Set<string>();
  readonly #turns = new Turns<string>();

  constructor(parts: VolumesParts) {
    this.#parts = parts;
  }

  async load(): Promise<void> {
    const rows = await this.#parts.store.db.selectFrom('volumes').selectAll().orderBy('created_at').execute();
    for (const { size_bytes: sizeBytes, created_at: createdAtMs, ...row } of rows)
      this.#byId.set(row.id, { ...row, sizeBytes, createdAtMs });
    this.#parts.storage.addRoots(() => [...this.#byId.values()].map(({ stored }) => stored));
  }

  all(): Volume[] {
    return [...this.#byId.values()].filter(({ id }) => !this.#leaving.has(id));
  }

  list(caller: Caller): Volume[] {
    requireRole(caller, 'runner', 'admin');
    return this.all().filter(({ project }) => project === caller.project);
  }

  named(project: string, name: string): Volume | undefined {
    return this.all().find((volume) => volume.project === project && volume.name === name);
  }

  /** For the admin API, where a name does as well. */
  idOf(caller: Caller, idOrName: string): string {
    const volume = this.named(caller.project, idOrName);
    if (volume || !this.#isHostDirectory(caller.project, idOrName)) return volume?.id ?? idOrName;
    throw new StockadeError('invalid_argument', `"${idOrName}" is a host directory, which can only be mounted`);
  }

  /** Another project's volume looks just like one that does not exist. */
  get(caller: Caller, id: string, { writable }: { writable: boolean }): Volume {
    requireRole(caller, 'runner', 'admin');
    const volume = this.#byId.get(id);
    if (volume?.project !== caller.project || this.#leaving.has(id)) throw volumeNotFound(id);
    this.#requireAccess(caller, volume.name, writable);
    return volume;
  }

  /** The sandboxes, starting, running or paused, that have it mounted. */
  usersOf({ stored, project }: Volume): string[] {
    const among = this.#parts.sandboxes.index.needing(stored);
    return this.#users(project, among, (mounted) => 'stored' in mounted && mounted.stored === stored);
  }

  usersOfDirectory(project: string, name: string): string[] {
    const { index } = this.#parts.sandboxes;
    const among = new Set([true, false].flatMap((writable) => [...index.withDirectories({ writable })]));
    return this.#users(project, among, (mounted) => 'host' in mounted && mounted.host === name);
  }

  /** What each takes on the host's disk, by the id of its file. */
  async usedBytes(): Promise<Map<string, number>> {
    return new Map((await this.#parts.storage.list()).map(({ id, bytes }) => [id, bytes]));
  }

  async create(caller: Caller, { name, sizeBytes }: { name: string; sizeBytes?: number }): Promise<Volume> {
    const { audit, config, storage, store } = this.#parts;
    const { project } = caller;
    this.#requireAccess(caller, name, true);
    return this.#turns.run(project, async () => {
      const size = sizeBytes ?? config.current.volumes.sizeBytes;
      this.#requireCreatable(caller, name, size);
      await storage.requireRoom(project, size);
      const names = { id: `v${randomHex(19)}`, stored: storage.newId(), project, name };
      const volume = { ...names, sizeBytes: size, createdAtMs: Date.now() };
      await audit.recordDurably({
        ...{ type: 'volume.create', project, actor: caller.id, message: `Making the volume ${name}` },
        details: { volume: volume.id, name, sizeBytes: size },
      });
      const letGo = storage.hold([volume.stored]);
      try {
        await storage.createVolume(volume.stored, size);
        const row = { ...names, size_bytes: size, created_at: volume.createdAtMs };
        await store.db.insertInto('volumes').values(row).execute();
        this.#byId.set(volume.id, volume);
        await store.sync();
        return volume;
      } finally {
        await letGo();
      }
    });
  }

  remove(caller: Caller, id: string): Promise<Volume> {
    const { audit, benches, storage, store } = this.#parts;
    return this.#turns.run(caller.project, async () => {
      const volume = this.get(caller, id, { writable: true });
      const { name, project } = volume;
      this.#requireUnused(volume);
      this.#leaving.add(id);
      try {
        await audit.recordDurably({
          ...{ type: 'volume.delete', project, actor: caller.id, message: `Deleting the volume ${name}` },
          details: { volume: id, name },
        });
        await store.db.deleteFrom('volumes').where('id', '=', id).execute();
        await store.sync();
        this.#byId.delete(id);
      } finally {
        this.#leaving.delete(id);
      }
      await benches.drop(volume);
      await storage.release([volume.stored]);
      return volume;
    });
  }

  #users(project: string, among: Iterable<Sandbox>, isIt: (mounted: VolumeMount['volume']) => boolean): string[] {
    return [...this.#parts.sandboxes.records(among, () => true)]
      .filter((record) => record.project === project && record.purpose === undefined)
      .filter(({ volumes }) => volumes.some(({ volume }) => isIt(volume)))
      .map(({ id }) => id);
  }

  #isHostDirectory(project: string, name: string): boolean {
    return hostDirectoriesFor(this.#parts.config.current, project).some((directory) => directory.name === name);
  }

  #requireAccess(caller: Caller, name: string, writable: boolean): void {
    const { config, projects } = this.#parts;
    requireVolumeAccess(config.current, projects.get(caller.project), caller, { name, writable });
  }

  #requireUnused(volume: Volume): void {
    const users = this.usersOf(volume);
    if (users.length === 0) return;
    throw new StockadeError('conflict', `The volume "${volume.name}" is mounted in ${listed(users)}`, {
      hint: 'Kill those sandboxes first.',
    });
  }

  #requireCreatable(caller: Caller, name: string, sizeBytes: number): void {
    const { maxSizeBytes, maxPerProject } = this.#parts.config.current.volumes;
    if (this.named(caller.project, name))
      throw new StockadeError('already_exists', `The volume "${name}" already exists`);
    if (this.#isHostDirectory(caller.project, name))
      throw new StockadeError('already_exists', `"${name}" is the name of a host directory`, {
        hint: 'Choose another.',
      });
    if (sizeBytes > maxSizeBytes) {
      throw new StockadeError('denied', `A volume may be ${formatExactBytes(maxSizeBytes)} at most`, {
        hint: `Ask for less, or have the config say:  volumes: { maxSize: ${formatExactBytes(sizeBytes)} }`,
      });
    }
    if (this.list(caller).length >= maxPerProject) {
      throw new StockadeError('denied', `A project may have ${maxPerProject} volumes`, {
        hint: 'Delete one, or raise volumes.maxPerProject in the config.',
      });
    }
  }
}

export function volumeNotFound(idOrName: string): StockadeError {
  return new StockadeError('not_found', `The volume ${shown(idOrName)} was not found`, {
    hint: 'See "stockade volumes ls".',
  });
}
