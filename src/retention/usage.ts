import { type Caller, requireRole } from '../access/caller.ts';
import type { Projects } from '../access/projects.ts';
import { sizeOfLog } from '../audit/size.ts';
import { StockadeError } from '../core/errors.ts';
import { isOperator } from '../core/roles.ts';
import { formatBytes } from '../core/units.ts';
import type { Metrics } from '../sandboxes/metrics.ts';
import type { Sandboxes } from '../sandboxes/sandboxes.ts';
import type { Store } from '../store/store.ts';
import type { Inventory, InventoryParts } from './inventory.ts';
import { freedBy, type Item, KINDS, type Kind, shares, sum, TARGETS } from './item.ts';

export interface KindUsage {
  kind: Kind;
  count: number;
  bytes: number;
  reclaimableBytes: number;
  items: { item: Item; bytes: number; isPrunable: boolean }[];
}

type UsageParts = Pick<InventoryParts, 'volumes' | 'storage'> & {
  projects: Projects;
  store: Store;
  sandboxes: Sandboxes;
  metrics: Metrics;
};

const OPERATORS_ONLY: Kind[] = ['orphans', 'foreign'];
/** The `bytes` of these are rows. */
const IN_DATABASE: Kind[] = ['sessions', 'deployments', 'history'];

/** Says who stores how much, and holds projects to their quotas. */
export class Usage {
  readonly #parts: UsageParts;
  readonly #inventory: Inventory;

  constructor(parts: UsageParts, inventory: Inventory) {
    this.#parts = parts;
    this.#inventory = inventory;
  }

  async report(caller: Caller, wanted: string | undefined): Promise<KindUsage[]> {
    const project = projectFor(this.#parts.projects, caller, wanted, undefined);
    const { items: all, sizes } = await this.#inventory.survey();
    const items = all.filter((item) => (project ?? item.project) === item.project || item.kind === 'built-in');
    for (const item of items) if (item.kind === 'running') item.bytes = await this.#bytesOfSlot(item.id);
    const freed = new Map<Item, number>();
    for (const target of TARGETS) {
      const prunable = items.filter((item) => item.target === target && !item.isNeeded?.());
      for (const [index, bytes] of freedBy(prunable, all, sizes).entries()) freed.set(prunable[index] as Item, bytes);
    }
    const rows = shares(items, sizes).map((bytes, index) => {
      const item = items[index] as Item;
      return { item, bytes, isPrunable: freed.has(item) };
    });
    const cold = rows.flatMap((row) => (row.item.coldBytes ? { ...row, bytes: row.item.coldBytes } : []));
    const report: KindUsage[] = [];
    for (const kind of KINDS) {
      const own = kind === 'cold' ? cold : rows.filter(({ item }) => item.kind === kind);
      const bytes = sum(own.map((row) => row.bytes));
      const reclaimable = own.map(
        ({ item, isPrunable }) => (kind === 'cold' ? isPrunable && item.coldBytes : freed.get(item)) || 0,
      );
      const usage = { kind, count: own.length, bytes, reclaimableBytes: sum(reclaimable), items: own };
      if (kind !== 'logs') {
        if (project === undefined || !OPERATORS_ONLY.includes(kind)) report.push(usage);
      } else if (caller.role === 'admin') report.push({ ...usage, ...(await this.#sizeOfLog(project, items)) });
    }
    return report;
  }

  /** What counts toward each project's quota. A volume counts as full, since nothing asks before it fills. */
  async stored(only?: string): Promise<(project: string) => number> {
    const { sandboxes, storage, volumes } = this.#parts;
    const items = this.#inventory.owned(only, sandboxes.index.keepers(only));
    const records = items.map(({ kind, id }) => (kind === 'running' ? sandboxes.find(id)?.record : undefined));
    const live = new Set(records.map((record) => record?.slot && record.disk));
    const measured = items.flatMap(({ kind, parts }) => (kind === 'volumes' ? [] : parts));
    const counted = await storage.sizesOf(measured.filter((id) => !live.has(id)));
    for (const { stored, sizeBytes } of volumes.all()) counted.set(stored, sizeBytes);
    return (project) => {
      const own = items.filter((item) => item.project === project);
      return sum([...shares(own, counted), ...own.map(({ coldBytes = 0 }) => coldBytes)]);
    };
  }

  /** `bytes` is 0 for a size that is not known yet. */
  async requireRoom(project: string, bytes: number): Promise<void> {
    const quota = this.#parts.projects.get(project).maxStorageBytes;
    if (quota === null) return;
    const used = (await this.stored(project))(project);
    if (used + Math.max(bytes, 1) <= quota) return;
    const more = bytes > 0 ? `, and this needs ${formatBytes(bytes)}` : '';
    // Not `exhausted`, which the SDKs take for a rate limit and try again.
    throw new StockadeError(
      'disk_full',
      `The storage quota of project "${project}" is ${formatBytes(quota)}, it keeps ${formatBytes(used)}${more}`,
      {
        hint: `See "stockade df", and free some with "stockade prune", or raise it with "stockade projects set ${project} --storage".`,
      },
    );
  }

  #sizeOfLog(project: string | undefined, items: Item[]): Promise<{ count: number; bytes: number }> {
    const others = items.filter(({ kind }) => IN_DATABASE.includes(kind));
    return sizeOfLog(this.#parts.store, project, sum(others.map(({ bytes = 0 }) => bytes)));
  }

  /** A sandbox that has never been paused has no disk in storage. One may end while it is measured. */
  async #bytesOfSlot(id: string): Promise<number> {
    const sandbox = this.#parts.sandboxes.find(id);
    if (!sandbox || sandbox.record.disk) return 0;
    return (await this.#parts.metrics.of(sandbox).catch(() => [])).at(-1)?.diskBytes ?? 0;
  }
}

/** Undefined is all projects. Only an operator may name another than its own, and gets `byDefault` if it names none. */
export function projectFor(
  projects: Projects,
  caller: Caller,
  wanted: string | undefined,
  byDefault: string | undefined,
): string | undefined {
  requireRole(caller, 'runner', 'admin');
  if (isOperator(caller)) return wanted === undefined ? byDefault : projects.get(wanted).id;
  if ((wanted ?? caller.project) === caller.project) return caller.project;
  throw new StockadeError('denied', `This key reaches the project "${caller.project}" only`);
}
