import type { AuditLog } from '../audit/audit-log.ts';
import { StockadeError } from '../core/errors.ts';
import { FIRST_PROJECT } from '../core/roles.ts';
import type { Tier } from '../core/tiers.ts';
import { Turns } from '../core/turns.ts';
import type { Store } from '../store/store.ts';
import { adminScope, type Caller, requireOperator } from './caller.ts';

export const BUDGET_PERIODS = ['day', 'month', 'total'] as const;
export type BudgetPeriod = (typeof BUDGET_PERIODS)[number];

/** Null is no bound. Memory and processors are the sums of the limits of running sandboxes. */
export interface ProjectSettings {
  defaultPolicy: string | null;
  minimumTier: Tier | null;
  maxSandboxes: number | null;
  maxMemoryBytes: number | null;
  maxCpus: number | null;
  maxStorageBytes: number | null;
  /** For the model calls of all its sessions together, in each day or month of UTC, or ever. */
  budgetUsd: number | null;
  budgetTokens: number | null;
  budgetPeriod: BudgetPeriod;
}

export interface Project extends ProjectSettings {
  id: string;
  createdAtMs: number;
}

const UNSET: ProjectSettings = {
  defaultPolicy: null,
  minimumTier: null,
  maxSandboxes: null,
  maxMemoryBytes: null,
  maxCpus: null,
  maxStorageBytes: null,
  budgetUsd: null,
  budgetTokens: null,
  budgetPeriod: 'month',
};

export class Projects {
  readonly #store: Store;
  readonly #audit: AuditLog;
  readonly #byId = new Map<string, Project>();
  readonly #turns = new Turns<string>();
  readonly #followers: ((project: Project) => unknown)[] = [];

  constructor(store: Store, audit: AuditLog) {
    this.#store = store;
    this.#audit = audit;
  }

  async load(): Promise<void> {
    for (const row of await this.#store.db.selectFrom('projects').selectAll().orderBy('created_at').execute()) {
      this.#byId.set(row.id, {
        id: row.id,
        defaultPolicy: row.default_policy,
        minimumTier: row.minimum_tier ?? null,
        maxSandboxes: row.max_sandboxes,
        maxMemoryBytes: row.max_memory_bytes,
        maxCpus: row.max_cpus,
        maxStorageBytes: row.max_storage_bytes ?? null,
        budgetUsd: row.budget_usd ?? null,
        budgetTokens: row.budget_tokens ?? null,
        budgetPeriod: row.budget_period ?? UNSET.budgetPeriod,
        createdAtMs: row.created_at,
      });
    }
    if (!this.#byId.has(FIRST_PROJECT)) await this.#save(FIRST_PROJECT, {}, undefined);
  }

  /** For a part that must act on a new minimum tier. The change is acknowledged when it has. */
  onMinimumTier(follower: (project: Project) => unknown): void {
    this.#followers.push(follower);
  }

  has(id: string): boolean {
    return this.#byId.has(id);
  }

  get(id: string): Project {
    const project = this.#byId.get(id);
    if (!project) throw new StockadeError('not_found', `There is no project "${id}"`);
    return project;
  }

  list(caller: Caller): Project[] {
    const scope = adminScope(caller);
    return [...this.#byId.values()].filter(({ id }) => (scope ?? id) === id);
  }

  /** Makes the project if it is new. Settings that are not given stay as they are. */
  set(caller: Caller, id: string, changes: Partial<ProjectSettings>): Promise<Project> {
    requireOperator(caller);
    return this.#save(id, changes, caller.id);
  }

  async #save(id: string, changes: Partial<ProjectSettings>, actor: string | undefined): Promise<Project> {
    const message = `${this.has(id) ? 'Changed' : 'Made'} the project ${id}`;
    await this.#audit.recordDurably({ type: 'project.set', project: id, actor, message, details: changes });
    const budget = Object.entries(changes).filter(([setting]) => setting.startsWith('budget'));
    if (budget.length > 0) {
      const details = Object.fromEntries(budget);
      await this.#audit.recordDurably({
        type: 'budget.set',
        project: id,
        actor,
        message: `Set the budget of ${id}`,
        details,
      });
    }
    const project = await this.#turns.run(id, () => this.#write(id, changes));
    await this.#store.sync();
    if (changes.minimumTier !== undefined) await Promise.all(this.#followers.map((follower) => follower(project)));
    return project;
  }

  async #write(id: string, changes: Partial<ProjectSettings>): Promise<Project> {
    const project = { id, ...UNSET, createdAtMs: Date.now(), ...this.#byId.get(id), ...changes };
    const columns = {
      default_policy: project.defaultPolicy,
      minimum_tier: project.minimumTier,
      max_sandboxes: project.maxSandboxes,
      max_memory_bytes: project.maxMemoryBytes,
      max_cpus: project.maxCpus,
      max_storage_bytes: project.maxStorageBytes,
      budget_usd: project.budgetUsd,
      budget_tokens: project.budgetTokens,
      budget_period: project.budgetPeriod,
    };
    await this.#store.db
      .insertInto('projects')
      .values({ id, created_at: project.createdAtMs, ...columns })
      .onConflict((conflict) => conflict.column('id').doUpdateSet(columns))
      .execute();
    this.#byId.set(id, project);
    return project;
  }
}
