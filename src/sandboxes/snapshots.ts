import { type Caller, requireRole } from '../access/caller.ts';
import { checkName, checkTags, nameOf, parseReference } from '../catalogue/names.ts';
import type { HeldLayer } from '../catalogue/storage.ts';
import { DEFAULT_TAG, type Environment, type Found } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { MAX_LAYERS, partsOf } from '../core/image.ts';
import type { CreateRequest } from './create-request.ts';
import { type Creation, originOf } from './creation.ts';
import type { LayerArchives } from './layer-archives.ts';
import type { Lives } from './lives.ts';
import type { Reboots } from './reboots.ts';
import { hasDeadline, pausedError, requireThawed, type Sandbox, storedFor } from './sandbox.ts';
import { eventOf } from './sandbox-events.ts';
import type { Sandboxes, SandboxesParts } from './sandboxes.ts';

export interface SnapshotsParts extends SandboxesParts {
  sandboxes: Sandboxes;
  creation: Creation;
  lives: Lives;
  reboots: Reboots;
  layerArchives: LayerArchives;
}

export interface ForkRequest extends Pick<CreateRequest, 'timeoutMs' | 'defaultTimeoutMs'> {
  count: number;
}

/** Copies of a sandbox's files, taken while it runs on. A container's memory is not copied. */
export class Snapshots {
  readonly #parts: SnapshotsParts;

  constructor(parts: SnapshotsParts) {
    this.#parts = parts;
  }

  /** Newest first. */
  list(caller: Caller): Found[] {
    requireRole(caller, 'runner', 'admin');
    return this.#parts.catalogue
      .list(caller.project)
      .flatMap((template) =>
        template.versions.filter(({ snapshot }) => snapshot).map((version) => ({ template, version })),
      )
      .sort((a, b) => b.version.createdAtMs - a.version.createdAtMs);
  }

  /** A name that is taken gets a new version. */
  async create(caller: Caller, id: string, reference: string | undefined, signal: AbortSignal): Promise<Found> {
    const { audit, catalogue, sandboxes } = this.#parts;
    const sandbox = sandboxes.get(caller, id);
    const { record } = sandbox;
    // An admin may want the evidence. The key that drives it must not carry on in a copy.
    if (caller.role !== 'admin') requireThawed(record);
    const { name, tag = DEFAULT_TAG } = reference === undefined ? {} : parseReference(caller.project, reference);
    const tags = checkTags([tag]);
    if (name !== undefined && !catalogue.find(caller.project, name)) checkName(name);
    await audit.record(
      eventOf(record, 'snapshot.create', caller.id, `Taking a snapshot${name ? ` as ${name}` : ''}`, {
        name,
        tags,
        memory: false,
      }),
    );
    return this.#withCopy(sandbox, signal, async (environment) => {
      const { policy, metadata, network, tokens, volumes, env } = record;
      const snapshot = {
        ...{ metadata, network, tokens },
        sandbox: id,
        policy: policy.name,
        layer: environment.image.layers.at(-1) as string,
        volumes: volumes.map(({ name, path, readOnly }) => ({ name, path, readOnly })),
      };
      const version = { environment: { ...environment, env: { ...environment.env, ...env } }, snapshot };
      return catalogue.add(caller, name, version, tags);
    });
  }

  async remove(caller: Caller, reference: string): Promise<void> {
    const { catalogue } = this.#parts;
    requireRole(caller, 'runner', 'admin');
    const found = catalogue.lookUp(caller.project, reference);
    if (found?.version.snapshot) return catalogue.removeVersion(caller, found.template, found.version);
    throw new StockadeError('not_found', `The snapshot "${reference.slice(0, 200)}" was not found`, {
      hint: 'See "stockade snapshots ls".',
    });
  }

  /** Each copy is made as if the caller had asked for the source's settings, and so may fail by itself. */
  async fork(
    caller: Caller,
    id: string,
    { count, ...timeouts }: ForkRequest,
    signal: AbortSignal,
  ): Promise<(Sandbox | StockadeError)[]> {
    const { audit, creation, sandboxes } = this.#parts;
    const sandbox = sandboxes.get(caller, id);
    const { record } = sandbox;
    requireThawed(record);
    if (!hasDeadline(record)) throw pausedError(record, 'conflict');
    const policy = creation.policyFor(caller, record.policy.name).name;
    await audit.record(
      eventOf(record, 'snapshot.create', caller.id, `Forking the sandbox into ${count}`, {
        forks: count,
        memory: false,
      }),
    );
    return this.#withCopy(sandbox, signal, (environment) => {
      const { template, alias, version, metadata, env, network, tokens, volumes, lifecycle } = record;
      const request = { ...timeouts, policy, metadata, env, network, tokens, volumes, lifecycle };
      const copy = (): Promise<Sandbox | StockadeError> =>
        creation
          .createFrom(caller, { template, alias, version, environment }, request, signal, { forkOf: id })
          .catch(StockadeError.from);
      return Promise.all(Array.from({ length: count }, copy));
    });
  }

  /** Its files and processes are replaced. Its id, tokens, policy, variables, volumes and deadline stay. */
  async reset(caller: Caller, id: string, reference: string, signal: AbortSignal): Promise<Sandbox> {
    const { audit, catalogue, lives, reboots, sandboxes, storage } = this.#parts;
    const sandbox = sandboxes.get(caller, id);
    const { record } = sandbox;
    const { template, version } = await catalogue.ready(catalogue.resolve(caller.project, reference));
    const origin = originOf({ template, version });
    const release = storage.hold(partsOf(origin.environment.image));
    try {
      if (record.paused?.cause === 'idle') await lives.wake({ sandbox, actor: caller.id, signal });
      await sandboxes.change(sandbox, async () => {
        requireThawed(record);
        if (record.paused) throw pausedError(record, 'conflict');
        const details = { template: template.id, version: version.id, memory: false };
        await audit.record(
          eventOf(record, 'sandbox.reset', caller.id, `Resetting the sandbox to ${nameOf(template)}`, details),
        );
        await reboots.fromOrigin(sandbox, caller.id, origin, signal);
      });
      await sandbox.reboot;
      return sandbox;
    } finally {
      await release();
    }
  }

  /** `use` gets an environment whose layers are held until it resolves. */
  async #withCopy<T>(sandbox: Sandbox, signal: AbortSignal, use: (environment: Environment) => Promise<T>): Promise<T> {
    const { layerArchives, sandboxes, storage } = this.#parts;
    const { record } = sandbox;
    const releases: HeldLayer['release'][] = [];
    await storage.requireRoom(record.project, 0);
    try {
      // The copy begins in the sandbox's turn, and does not keep a freeze or a reload waiting.
      const { current, capturing } = await sandboxes.change(sandbox, async () => {
        const { slot, disk, environment } = record;
        const source = slot ? { sandbox: sandbox.ref } : disk && { stored: disk };
        releases.push(storage.hold(storedFor(record)));
        return { current: environment, capturing: source ? storage.capture(source) : undefined };
      });
      const own = await capturing;
      if (own) releases.push(own.release);
      await storage.requireRoom(record.project, own?.bytes ?? 0);
      const image = { ...current.image, layers: [...current.image.layers, ...(own ? [own.layer] : [])] };
      const environment = { ...current, image, cpus: record.limits.cpus, memoryBytes: record.limits.memoryBytes };
      if (environment.image.layers.length > MAX_LAYERS) {
        const squashed = await layerArchives.squash(record.project, image, signal);
        releases.push(squashed.release);
        environment.image = squashed.image;
      }
      // A caller that has hung up will never learn of it.
      signal.throwIfAborted();
      return await use(environment);
    } finally {
      await Promise.all(releases.map((release) => release()));
    }
  }
}
