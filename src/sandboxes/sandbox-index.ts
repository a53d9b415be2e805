import { Groups } from '../core/groups.ts';
import { OrderedSet } from '../core/ordered-set.ts';
import { Roster, standingOf } from './roster.ts';
import { isDozing, ownStoredOf, type Sandbox, type SandboxRecord, storedFor, workerOf } from './sandbox.ts';

/** The keys under which each kind of question finds a sandbox. */
const KEYS = {
  project: ({ project }) => [project],
  stored: storedFor,
  origin: ({ template, version }) => [template, version],
  session: ({ session }) => (session ? [session.id] : []),
  deployment: ({ deployment }) => (deployment ? [deployment.id] : []),
  directories: ({ volumes }) => volumes.flatMap(({ volume, readOnly }) => ('host' in volume ? `${!readOnly}` : [])),
  worker: (record) => [workerOf(record) ?? []].flat(),
  census: (record) => [`${record.project} ${record.policy.tier} ${standingOf(record)}`],
} satisfies Record<string, (record: SandboxRecord) => string[]>;

type Kind = keyof typeof KEYS;
const KINDS = Object.keys(KEYS) as Kind[];

/** Those with the same key count for the same bytes. A disk that is in use does not count yet. */
function keptBy(record: SandboxRecord): string[] {
  const parts = [...record.environment.image.layers, ...(record.paused ? ownStoredOf(record) : [])];
  return parts.length === 0 ? [] : [record.purpose ? record.id : parts.join()];
}

const isAtRest = (record: SandboxRecord): boolean => record.paused !== undefined && !isDozing(record);

function byPause({ record: a }: Sandbox, { record: b }: Sandbox): number {
  return (a.paused?.atMs ?? 0) - (b.paused?.atMs ?? 0) || (a.id < b.id ? -1 : Number(a.id > b.id));
}

const firstOf = <T>(items: Iterable<T>): T => items[Symbol.iterator]().next().value;

/** The sandboxes that exist, filed so that no question has to look at them all. It follows `Sandbox.change`. */
export class SandboxIndex {
  readonly roster = new Roster();
  readonly #byId = new Map<string, Sandbox>();
  readonly #groups = Object.fromEntries(KINDS.map((kind) => [kind, new Groups()])) as Record<Kind, Groups<Sandbox>>;
  readonly #keepers = new Map<string, Groups<Sandbox>>();
  readonly #resting = new Map<string, OrderedSet<Sandbox>>();
  readonly #followers: ((sandbox: Sandbox, exists: boolean) => void)[] = [];
  readonly #refile = (sandbox: Sandbox, change: Partial<SandboxRecord>): void => {
    const before = { ...sandbox.record };
    this.#sort(sandbox, 'delete');
    Object.assign(sandbox.record, change);
    this.#sort(sandbox, 'add');
    this.#move(sandbox, before, sandbox.record);
  };

  get size(): number {
    return this.#byId.size;
  }

  add(sandbox: Sandbox): void {
    this.#byId.set(sandbox.record.id, sandbox);
    sandbox.refile = this.#refile;
    this.#sort(sandbox, 'add');
    this.#move(sandbox, undefined, sandbox.record);
  }

  /** False if it was not there. */
  delete(sandbox: Sandbox): boolean {
    if (!this.#byId.delete(sandbox.record.id)) return false;
    sandbox.refile = undefined;
    this.#sort(sandbox, 'delete');
    this.#move(sandbox, sandbox.record, undefined);
    return true;
  }

  /** Tells of each sandbox that comes, changes or goes. */
  follow(follower: (sandbox: Sandbox, exists: boolean) => void): void {
    this.#followers.push(follower);
  }

  find(id: string): Sandbox | undefined {
    return this.#byId.get(id);
  }

  all(): Iterable<Sandbox> {
    return this.#byId.values();
  }

  ofProject(project: string): ReadonlySet<Sandbox> {
    return this.#groups.project.get(project);
  }

  ofSession(session: string): ReadonlySet<Sandbox> {
    return this.#groups.session.get(session);
  }

  ofDeployment(deployment: string): ReadonlySet<Sandbox> {
    return this.#groups.deployment.get(deployment);
  }

  /** By the id of a template, or of a version. */
  madeFrom(origin: string): ReadonlySet<Sandbox> {
    return this.#groups.origin.get(origin);
  }

  /** By the id of a stored file, or the name of a base. */
  needing(stored: string): ReadonlySet<Sandbox> {
    return this.#groups.stored.get(stored);
  }

  /** Those that have some host directory mounted in that way. */
  withDirectories({ writable }: { writable: boolean }): ReadonlySet<Sandbox> {
    return this.#groups.directories.get(`${writable}`);
  }

  /** Those that have a slot on a worker of a cluster. */
  on(worker: string): ReadonlySet<Sandbox> {
    return this.#groups.worker.get(worker);
  }

  /** How many there are that have the same project, tier and standing as `like`. */
  census(): { like: SandboxRecord; count: number }[] {
    return [...this.#groups.census.all()].map((group) => ({ like: firstOf(group).record, count: group.size }));
  }

  /** Enough sandboxes to name every file that counts toward the project's quota, or toward any project's. */
  keepers(project?: string): Sandbox[] {
    const chosen = project === undefined ? [...this.#keepers.values()] : [this.#keepers.get(project) ?? []].flat();
    return chosen.flatMap((groups) => [...groups.all()].map(firstOf));
  }

  /** Those of a policy that their callers see as paused, the longest first. Take them before anything is awaited. */
  restingUnder(policy: string): Iterable<Sandbox> {
    return this.#resting.get(policy)?.above() ?? [];
  }

  #sort(sandbox: Sandbox, action: 'add' | 'delete'): void {
    const { record } = sandbox;
    this.roster[action](sandbox);
    if (!isAtRest(record)) return;
    const resting = this.#resting.get(record.policy.name) ?? new OrderedSet(byPause);
    this.#resting.set(record.policy.name, resting);
    resting[action](sandbox);
  }

  #move(sandbox: Sandbox, from: SandboxRecord | undefined, to: SandboxRecord | undefined): void {
    const move = (groups: Groups<Sandbox>, keysOf: (record: SandboxRecord) => string[]): void =>
      groups.move(sandbox, from ? keysOf(from) : [], to ? keysOf(to) : []);
    for (const kind of KINDS) move(this.#groups[kind], KEYS[kind]);
    const { project } = sandbox.record;
    const keepers = this.#keepers.get(project) ?? new Groups();
    this.#keepers.set(project, keepers);
    move(keepers, keptBy);
    for (const follower of this.#followers) follower(sandbox, to !== undefined);
  }
}
