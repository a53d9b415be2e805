import type { Shelves } from '../broker/shelves.ts';
import type { BuiltIns } from '../catalogue/built-ins.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Storage } from '../catalogue/storage.ts';
import { storedOf, type Template, type Version } from '../catalogue/template.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Deployments } from '../deployments/deployments.ts';
import type { Pools } from '../sandboxes/pools.ts';
import { isDozing, ownStoredOf, type Pause, type Sandbox, type SandboxRecord } from '../sandboxes/sandbox.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Sessions } from '../sessions/sessions.ts';
import { imageSizes } from '../setup/image-sizes.ts';
import type { Item, Period, Sizes } from './item.ts';

interface Keeper {
  shelves: Pick<Shelves, 'all'>;
  remove(project: string, session: string, actor: string | undefined, why: string): Promise<void>;
}

export interface InventoryParts {
  history: Keeper;
  objects: Keeper;
  config: LiveConfig;
  catalogue: Catalogue;
  storage: Storage;
  builtIns: BuiltIns;
  pools: Pools;
  sandboxes: Sandboxes;
  sessions: Sessions;
  deployments: Deployments;
  volumes: { all(): { id: string; stored: string; project: string; name: string; sizeBytes: number }[] };
  archive: { cold: { bytesOf(version: string): number } };
}

export interface Survey {
  /** What is shared counts for the first that keeps it, so what lasts comes first. */
  items: Item[];
  sizes: Sizes;
}

/** Asked before an item is described, which costs far more. */
export type Wanted = (usedAtMs: number | undefined, kept: Period | undefined, project: string) => boolean;

const ALL: Wanted = () => true;

/** All that is stored, whoever keeps it, in one shape. */
export class Inventory {
  readonly #parts: InventoryParts;

  constructor(parts: InventoryParts) {
    this.#parts = parts;
  }

  async survey(): Promise<Survey> {
    const { storage, builtIns } = this.#parts;
    const stored = await storage.list();
    const names = new Map([...builtIns.current()].map(([name, base]) => [base, name]));
    const bases = new Set([...names.keys(), ...stored.flatMap(({ kind, id }) => (kind === 'base' ? id : []))]);
    const sizes = new Map([...stored.map(({ id, bytes }) => [id, bytes] as const), ...Object.entries(imageSizes())]);
    const items: Item[] = [
      ...[...bases].map((id): Item => ({ kind: 'built-in', id, name: names.get(id), parts: [id] })),
      ...this.owned(),
    ];
    const named = new Set(items.flatMap(({ parts }) => parts));
    for (const { kind, id, used, foreign } of stored) {
      if (named.has(id)) continue;
      const item = { id, name: kind, parts: [id] };
      // One that is held belongs to a build or a copy that is under way.
      if (used) items.push({ ...item, kind: 'running' });
      else
        items.push(
          foreign ? { ...item, kind: 'foreign', target: 'foreign' } : { ...item, kind: 'orphans', target: 'unused' },
        );
    }
    return { items, sizes };
  }

  /** What one project keeps, or all do. Of the sandboxes, only those `among` these. */
  owned(only?: string, among?: Sandbox[]): Item[] {
    const wanted: Wanted = (_, __, project) => (only ?? project) === project;
    return [
      ...this.templates(wanted),
      ...this.snapshots(wanted),
      ...this.#deployments(wanted),
      ...this.sandboxes(wanted, among).sort((a, b) => a.kind.localeCompare(b.kind)),
      ...this.sessions(wanted),
      ...this.#parts.volumes
        .all()
        .filter(({ project }) => wanted(undefined, undefined, project))
        .map(({ id, stored, project, name }): Item => ({ kind: 'volumes', id, name, project, parts: [stored] })),
      ...this.ofSessions('history', wanted),
      ...this.ofSessions('objects', wanted),
      ...this.caches(wanted),
    ];
  }

  templates(wanted = ALL): Item[] {
    const { catalogue, config } = this.#parts;
    const kept = period(config.current.storage.unnamedTemplatesMs, 'storage.unnamedTemplates');
    const describe = this.#describer('templates');
    const items: Item[] = [];
    for (const template of catalogue.all()) {
      for (const version of template.versions) {
        if (
          version.snapshot ||
          !wanted(version.usedAtMs, template.name === undefined ? kept : undefined, template.project)
        )
          continue;
        const item = describe(template, version);
        items.push(template.name === undefined ? Object.assign(item, { target: 'unused', kept }) : item);
      }
    }
    return items;
  }

  snapshots(wanted = ALL): Item[] {
    const { catalogue, archive } = this.#parts;
    const periods = this.#periods('snapshots');
    const describe = this.#describer('snapshots');
    const items: Item[] = [];
    for (const template of catalogue.all()) {
      for (const version of template.versions) {
        if (!version.snapshot || !wanted(version.usedAtMs, periods.get(version.snapshot.policy), template.project))
          continue;
        const { sandbox: id, metadata, policy } = version.snapshot;
        const item = describe(template, version);
        const coldBytes = archive.cold.bytesOf(version.id);
        items.push(
          Object.assign(item, { target: 'snapshots', sandbox: { id, metadata }, kept: periods.get(policy), coldBytes }),
        );
      }
    }
    return items;
  }

  sandboxes(wanted = ALL, among = this.#parts.sandboxes.all()): Item[] {
    const periods = this.#periods('paused');
    return among
      .filter(({ record }) => !servesVolume(record))
      .filter(({ record }) => wanted(pauseOf(record)?.atMs, periods.get(record.policy.name), record.project))
      .map((sandbox) => this.#ofSandbox(sandbox, periods));
  }

  /** Those that have been paused longest, up to the first of each policy that is not wanted. */
  longestPaused(wanted: Wanted): Item[] {
    const found: Sandbox[] = [];
    for (const [policy, kept] of this.#periods('paused')) {
      for (const sandbox of this.#parts.sandboxes.index.restingUnder(policy)) {
        if (!wanted(sandbox.record.paused?.atMs, kept, sandbox.record.project)) break;
        found.push(sandbox);
      }
    }
    return this.sandboxes(ALL, found);
  }

  sessions(wanted = ALL): Item[] {
    const { sessions } = this.#parts;
    const periods = this.#periods('paused');
    const chosen = sessions
      .all()
      .filter(({ record: { phase, ending, policy, project } }) =>
        wanted(phase === 'ended' ? ending?.atMs : undefined, periods.get(policy), project),
      );
    return chosen.map((session): Item => {
      const { record, log } = session;
      const { id, project, metadata, policy, environment, disk, ending } = record;
      const parts = [...environment.image.layers, ...(disk ? [disk] : [])];
      const item: Item = { kind: 'sessions', id, project, parts, bytes: log.bytes, sandbox: { id, metadata } };
      if (!ending || record.phase !== 'ended') return item;
      return {
        ...{ ...item, target: 'sessions', usedAtMs: ending.atMs, kept: periods.get(policy) },
        isNeeded: () => record.ending !== ending || record.frozen !== undefined,
        remove: (actor, why) => sessions.expire(session, ending.atMs, actor, why),
      };
    });
  }

  ofSessions(kind: 'history' | 'objects', wanted = ALL): Item[] {
    const { [kind]: keeper, sandboxes, sessions, deployments } = this.#parts;
    const periods = this.#periods('history');
    const chosen = keeper.shelves
      .all()
      .filter((shelf) => wanted(shelf.used_at, periods.get(shelf.policy), shelf.project));
    return chosen.map((shelf): Item => {
      const { project, session: id, policy, bytes, used_at: usedAtMs } = shelf;
      return {
        ...{ kind, id, project, parts: [], bytes, usedAtMs, target: kind, kept: periods.get(policy) },
        sandbox: { id, metadata: {} },
        isNeeded: () =>
          shelf.used_at !== usedAtMs ||
          sessions.find(project, id)?.state === 'restarting' ||
          deployments.all().some(({ record }) => record.id === id) ||
          sandboxes.index.ofSession(id).size > 0,
        remove: (actor, why) => keeper.remove(project, id, actor, why).then(() => true),
      };
    });
  }

  caches(wanted = ALL): Item[] {
    const { storage, config } = this.#parts;
    const kept = period(config.current.storage.cachesMs, 'storage.caches');
    return [...storage.caches].flatMap(([name, cache]) =>
      cache
        .entries()
        .filter(({ usedAtMs, project }) => wanted(usedAtMs, kept, project))
        .map(({ project, layers, bytes, usedAtMs }, index): Item => {
          const id = layers.at(-1) ?? `${name}-${index + 1}`;
          return { kind: 'cache', id, name, project, parts: layers, bytes, usedAtMs, target: 'unused', kept };
        }),
    );
  }

  /** No period and no prune takes one. */
  #deployments(wanted: Wanted): Item[] {
    return this.#parts.deployments
      .all()
      .filter(({ record }) => wanted(undefined, undefined, record.project))
      .map(({ record: { id, name, project, versions }, log }) => {
        const parts = versions.flatMap(({ environment }) => environment.image.layers);
        return { kind: 'deployments', id, name, project, parts, bytes: log.bytes };
      });
  }

  /** By policy, as the config in force has them. */
  #periods(key: 'paused' | 'snapshots' | 'history'): Map<string, Period | undefined> {
    const { policies } = this.#parts.config.current;
    return new Map(
      policies.map(({ name, retention }) => [
        name,
        period(retention[`${key}Ms`], `retention.${key} of the policy ${name}`),
      ]),
    );
  }

  /** Gives the function that describes a version. The catalogue itself checks again before it deletes one. */
  #describer(kind: 'templates' | 'snapshots'): (template: Template, version: Version) => Item {
    const { catalogue, pools } = this.#parts;
    return (template, version) => {
      const { id, project, name } = template;
      const { usedAtMs, tags, environment } = version;
      return {
        kind,
        id: `${id}:${tags[0]}`,
        name,
        project,
        parts: storedOf(version),
        base: environment.image.base,
        usedAtMs,
        isNeeded: () =>
          version.usedAtMs !== usedAtMs ||
          !template.versions.includes(version) ||
          catalogue.isInUse(version) ||
          pools.has(version),
        remove: (actor, why) =>
          catalogue.removeVersion({ id: actor, project }, template, version, why).then(() => true),
      };
    };
  }

  #ofSandbox(sandbox: Sandbox, periods: Map<string, Period | undefined>): Item {
    const { sandboxes } = this.#parts;
    const { record } = sandbox;
    const { id, project, metadata, policy, environment, purpose: name } = record;
    const paused = pauseOf(record);
    const item = {
      id,
      name,
      project,
      parts: [...environment.image.layers, ...ownStoredOf(record)],
      base: environment.image.base,
      sandbox: { id, metadata },
    };
    if (!paused) return { ...item, kind: 'running' };
    // A frozen one is kept for someone to look at.
    const isNeeded = (): boolean => record.paused?.atMs !== paused.atMs || Boolean(record.frozen || sandbox.gone);
    const end = async (detail: string): Promise<boolean> =>
      !isNeeded() && sandboxes.ended(sandbox.ref, { reason: 'lifetime', detail }).then(() => true);
    return {
      ...item,
      kind: 'paused',
      target: 'paused',
      usedAtMs: paused.atMs,
      kept: periods.get(policy.name),
      isNeeded,
      remove: (_, why) => sandboxes.change(sandbox, () => end(why)),
    };
  }
}

/** Such a workbench stores nothing of its own. */
const servesVolume = ({ purpose, volumes }: SandboxRecord): boolean => purpose !== undefined && volumes.length > 0;

/** To its caller, one that paused for idleness is running, and its deadline stands. */
function pauseOf(record: SandboxRecord): Pause | undefined {
  return isDozing(record) ? undefined : record.paused;
}

function period(ms: number | undefined, setting: string): Period | undefined {
  return ms === undefined ? undefined : { ms, setting };
}
