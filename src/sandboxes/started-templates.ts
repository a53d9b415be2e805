import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { BuildCache, type CacheEntry } from '../catalogue/build-cache.ts';
import { nameOf } from '../catalogue/names.ts';
import type { Found, Memory } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { sha256 } from '../core/ids.ts';
import { MAX_LAYERS } from '../core/image.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import { guestNeeds } from '../policy/guest-needs.ts';
import type { CallerNetwork } from '../policy/network.ts';
import { grantsBroker } from '../policy/policy.ts';
import { memoryOf, type Setting } from './memory.ts';
import { defaultUserOf } from './sandbox.ts';
import { notStoredEvent } from './sandbox-events.ts';
import type { SandboxesParts } from './sandboxes.ts';
import type { StartCommands } from './start-command.ts';
import type { Workbench, Workbenches } from './workbenches.ts';

export interface StartedTemplatesParts extends SandboxesParts {
  workbenches: Workbenches;
  startCommands: StartCommands;
}

/** A template whose start command is ready: its memory, and the layer of what it had written by then. */
export interface StartedTemplate {
  layer: string;
  memory: Memory;
}

export type Wish = Found & Pick<Setting, 'policy' | 'limits'>;

interface Facts extends StartedTemplate {
  /** A hash of all else that the command could have seen. */
  stamp: string;
}

interface Making {
  done: Promise<void>;
  /** Resolves when it is done, or when its command has had as long as a create waits for it. */
  patience: Promise<unknown>;
}

const MAX_PER_PROJECT = 32;
/** A command that needs what only a caller gives may never be ready, and an SDK gives a create a minute. */
const PATIENCE_MS = 30_000;
/** A sandbox that did not even boot lacked room or a runtime, which may be there at any moment. */
const RETRY_AFTER_MS = { boot: 5000, making: 600_000 };
const USE_GRAIN_MS = 60_000;

const factsOf = (entry: CacheEntry): Facts => entry.facts as Facts;

const keyOf = ({ version, policy, limits }: Wish): string =>
  [version.id, policy.name, limits.cpus, limits.memoryBytes].join(' ');

/** Whether a sandbox can have processes that were started with nothing of its caller's. */
export function canStartAhead({ version }: Found, { policy, volumes }: Setting, network: CallerNetwork): boolean {
  const { startCommand, readyCommand, image } = version.environment;
  if (!hasOwnKernel(policy.tier) || !(startCommand || readyCommand) || version.snapshot) return false;
  // A process reads the gate's CA and its presets' variables as it starts, so a caller who adds to those needs a new one.
  const needsTheSame = isDeepStrictEqual(guestNeeds(policy, network), guestNeeds(policy, {}));
  return needsTheSame && volumes.length === 0 && image.layers.length < MAX_LAYERS;
}

/** Runs a template's start command once for each policy and size, and keeps the outcome for sandboxes to carry on from. */
export class StartedTemplates {
  /** The memories that warm pools are filled from. Only their being unusable or out of date drops those. */
  pooled: ReadonlySet<string> = new Set();
  /** Called when a making has ended or an entry has gone, before its files are let go. */
  onChange: () => Promise<void> = async () => {};
  readonly #parts: StartedTemplatesParts;
  readonly #cache: BuildCache;
  /** These two are by key and stamp. */
  readonly #makings = new Map<string, Making>();
  readonly #failed = new Set<string>();
  readonly #closing = new AbortController();

  static async open(parts: StartedTemplatesParts): Promise<StartedTemplates> {
    const started = new StartedTemplates(parts);
    await started.#cache.load();
    return started;
  }

  private constructor(parts: StartedTemplatesParts) {
    const { catalogue, storage, store } = parts;
    this.#parts = parts;
    this.#cache = new BuildCache(store, 'start', async (entries) => {
      await this.onChange();
      await storage.release(entries.flatMap(({ layers }) => layers));
    });
    storage.addCache('started', {
      entries: () => this.#cache.entries(),
      drop: (which) => this.#dropUnpooled(which),
    });
    catalogue.onRemove(() => this.dropOrphans());
  }

  /** Those of versions that have been deleted. */
  async dropOrphans(): Promise<void> {
    if (this.#cache.entries().length === 0) return;
    const living = new Set(this.#parts.catalogue.all().flatMap(({ versions }) => versions.map(({ id }) => id)));
    const orphans = this.#cache.orphans(living);
    await this.#cache.drop((entry) => orphans.has(entry));
  }

  async close(): Promise<void> {
    this.onChange = async () => {};
    this.#closing.abort(new StockadeError('unavailable', 'The server is stopping'));
    await Promise.all([...this.#makings.values()].map(({ done }) => done));
  }

  /** Has it made if need be. Undefined if it cannot be had, or not soon. Take hold of it before the next wait. */
  async obtain(wish: Wish): Promise<StartedTemplate | undefined> {
    const stamp = await this.#stampOf(wish);
    await this.#ensure(wish, stamp)?.patience;
    return this.#use(wish, stamp);
  }

  /** Like `obtain`, but it does not wait. */
  async peek(wish: Wish): Promise<StartedTemplate | 'coming' | undefined> {
    const stamp = await this.#stampOf(wish);
    return this.#ensure(wish, stamp) ? 'coming' : this.#use(wish, stamp);
  }

  /** For one that cannot be restored. With `giveUp`, no other is made for a while. */
  async discard(wish: Wish, { memory }: StartedTemplate, { giveUp }: { giveUp: boolean }): Promise<void> {
    if (giveUp) this.#holdOff(`${keyOf(wish)} ${await this.#stampOf(wish)}`, RETRY_AFTER_MS.making);
    await this.#cache.drop((entry) => factsOf(entry).memory.id === memory.id);
  }

  async #stampOf({ policy }: Wish): Promise<string> {
    const authority = guestNeeds(policy, {}).trustGate ? await this.#parts.secrets.gateAuthority.root() : '';
    return sha256(JSON.stringify(policy) + authority);
  }

  #find(wish: Wish, stamp: string): CacheEntry | undefined {
    const entry = this.#cache.get(wish.template.project, keyOf(wish));
    return entry && factsOf(entry).stamp === stamp ? entry : undefined;
  }

  #use(wish: Wish, stamp: string): StartedTemplate | undefined {
    const entry = this.#find(wish, stamp);
    if (entry && Date.now() - entry.usedAtMs > USE_GRAIN_MS)
      this.#cache.use(entry.project, entry.key).catch((error) => this.#parts.log('a use was not stored', error));
    return entry && factsOf(entry);
  }

  /** Gives the making that is under way, if there is one. */
  #ensure(wish: Wish, stamp: string): Making | undefined {
    const name = `${keyOf(wish)} ${stamp}`;
    const known = this.#makings.get(name);
    if (known || this.#find(wish, stamp) || this.#failed.has(name) || this.#closing.signal.aborted) return known;
    const opening = this.#open(wish);
    const done = opening
      .then((bench) =>
        this.#make(wish, stamp, bench)
          .catch(() => this.#holdOff(name, RETRY_AFTER_MS.making))
          .finally(() => bench.close()),
      )
      .catch(() => this.#holdOff(name, RETRY_AFTER_MS.boot))
      .then(() => void this.#makings.delete(name));
    done.then(() => this.onChange()).catch((error) => this.#parts.log('the warm pools were not changed', error));
    const waited = (): Promise<void> => sleep(PATIENCE_MS, undefined, { ref: false });
    const making = { done, patience: Promise.race([done, opening.then(waited, waited)]) };
    this.#makings.set(name, making);
    return making;
  }

  #open({ template, version: { environment }, policy, limits }: Wish): Promise<Workbench> {
    return this.#parts.workbenches.open({
      ...{ policy, limits, image: environment.image, origins: environment.origins },
      project: template.project,
      purpose: `starting ${nameOf(template)} ahead of its sandboxes`,
      env: { ...environment.env, E2B_TEMPLATE_ID: template.id },
      isSession: grantsBroker(policy),
      signal: this.#closing.signal,
    });
  }

  async #make(wish: Wish, stamp: string, { sandbox }: Workbench): Promise<void> {
    const { audit, startCommands, storage } = this.#parts;
    const { record, ref } = sandbox;
    const { project } = record;
    const { environment, id: version } = wish.version;
    const { startCommand, readyCommand, workdir } = environment;
    const [layer, memory] = [storage.newId(), storage.newId()];
    const release = storage.hold([layer, memory]);
    try {
      const user = defaultUserOf({ ...record, environment });
      await startCommands.run(sandbox, undefined, this.#closing.signal, { startCommand, readyCommand, workdir, user });
      await storage.checkpoint(project, { sandbox: ref, memory, layer });
      const facts: Facts = { stamp, layer, memory: memoryOf(record, memory) };
      await this.#cache.put({ project, key: keyOf(wish), layers: [layer, memory], facts }, version);
      const own = this.#cache.entries().filter((entry) => entry.project === project);
      const excess = new Set<unknown>(own.slice(0, -MAX_PER_PROJECT));
      await this.#dropUnpooled((entry) => excess.has(entry));
      await this.dropOrphans();
    } catch (error) {
      const outcome = `The start command of ${nameOf(wish.template)} will run in each sandbox`;
      audit.note(notStoredEvent(record, outcome, StockadeError.from(error)));
      throw error;
    } finally {
      await release();
    }
  }

  #dropUnpooled(which: (entry: CacheEntry) => boolean): Promise<void> {
    return this.#cache.drop((entry) => which(entry) && !this.pooled.has(factsOf(entry).memory.id));
  }

  #holdOff(name: string, ms: number): void {
    this.#failed.add(name);
    setTimeout(() => this.#failed.delete(name), ms).unref();
  }
}
