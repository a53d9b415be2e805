import { type Caller, requireOperator, requireRole } from '../access/caller.ts';
import type { Projects } from '../access/projects.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Storage } from '../catalogue/storage.ts';
import { StockadeError } from '../core/errors.ts';
import type { MetadataFilter } from '../core/metadata-filter.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Inventory, Survey } from './inventory.ts';
import { freedBy, type Item, type Target } from './item.ts';
import type { EndedLog, Logs } from './logs.ts';
import { type Removal, recordRemoval, remove } from './removal.ts';
import type { Scrubber } from './scrubber.ts';
import { isSelected, type Selector } from './selector.ts';
import { projectFor } from './usage.ts';

export interface PruneRequest {
  targets: Target[];
  project?: string;
  allProjects?: boolean;
  sandboxes?: string[];
  metadata?: MetadataFilter;
  olderThanMs?: number;
  dryRun?: boolean;
}

export interface Pruned extends Pick<Removal, 'failed'> {
  /** Each with what its going freed on this machine. */
  removed: { item: Item; bytes: number }[];
  logs: EndedLog[];
}

interface PrunerParts {
  audit: AuditLog;
  projects: Projects;
  storage: Storage;
  inventory: Inventory;
  logs: Logs;
  scrubber: Scrubber;
}

/** Deletes on request. It selects once, before anything goes, so a dry run names all that the real one would take. */
export class Pruner {
  readonly #parts: PrunerParts;
  readonly #turns = new Semaphore(1);

  constructor(parts: PrunerParts) {
    this.#parts = parts;
  }

  async prune(caller: Caller, request: PruneRequest): Promise<Pruned> {
    const selectors = new Map(request.targets.map((target) => [target, this.#selectorFor(caller, target, request)]));
    const ofLogs = selectors.get('logs');
    if (ofLogs && request.targets.length === 1) await this.#requireEnded(ofLogs);
    const logs = ofLogs ? await this.#parts.logs.select(ofLogs) : [];
    const why = 'it was pruned';
    // First, since the sink may refuse it.
    if (!request.dryRun) await this.#parts.logs.erase(logs, caller.id, why);
    return this.#turns.run(async () => {
      const before = await this.#parts.inventory.survey();
      const going = before.items.filter((item) => {
        const selector = item.target && selectors.get(item.target);
        return selector && isSelected(item, selector) && !item.isNeeded?.();
      });
      if (request.dryRun) return { removed: withFreed(going, before), failed: [], logs };
      await recordRemoval(this.#parts.audit, going, caller.id, 'a prune was asked for');
      const { removed, failed } = await remove(this.#parts.storage, going, caller.id, () => why);
      // A scrub holds up everyone's requests, so a runner waits for the server's own.
      if (caller.role === 'admin') await this.#parts.scrubber.flush();
      const sizes = new Map(before.sizes);
      for (const { id } of await this.#parts.storage.list()) sizes.delete(id);
      const gone = new Set(removed);
      return {
        removed: withFreed(
          going.filter((item) => gone.has(item)),
          { items: [], sizes },
        ),
        failed,
        logs,
      };
    });
  }

  /** A runner may prune what it could delete one by one. The trail of what it did is not among that. */
  #selectorFor(caller: Caller, target: Target, request: PruneRequest): Selector {
    const { allProjects, sandboxes: ids, metadata, olderThanMs } = request;
    if (target === 'logs' || target === 'history') requireRole(caller, 'admin');
    if (target === 'foreign' || allProjects) requireOperator(caller);
    // An operator deletes the data of other projects only by saying so.
    const isWide = allProjects || target === 'unused' || target === 'foreign';
    const project = projectFor(this.#parts.projects, caller, request.project, isWide ? undefined : caller.project);
    return { project, ids, metadata, beforeMs: olderThanMs === undefined ? undefined : Date.now() - olderThanMs };
  }

  /** Whoever names a sandbox must not be left thinking that its log is gone. */
  async #requireEnded({ project, ids = [] }: Selector): Promise<void> {
    for (const sandbox of ids) {
      if (await this.#parts.logs.hasEnded({ project, sandbox })) continue;
      throw new StockadeError(
        'not_found',
        `No sandbox ${sandbox} has ended${project ? ` in the project "${project}"` : ''}`,
        {
          hint: 'A log can be erased only after "stockade kill".',
        },
      );
    }
  }
}

function withFreed(going: Item[], { items, sizes }: Survey): Pruned['removed'] {
  return freedBy(going, items, sizes).map((bytes, index) => ({ item: going[index] as Item, bytes }));
}
