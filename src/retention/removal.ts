import type { AuditLog } from '../audit/audit-log.ts';
import type { Cache, CacheEntry, Storage } from '../catalogue/storage.ts';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Item } from './item.ts';

export interface Removal {
  removed: Item[];
  failed: { item: Item; problem: string }[];
}

/** Enough for deletions to share the audit log's syncs, and leave the disk to sandboxes. */
const AT_ONCE = 8;
const BATCH = 100;
const MAX_RECORDED_IDS = 1000;

function groupBy<Key>(items: Item[], keyOf: (item: Item) => Key): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item)))?.push(item);
  return groups;
}

/** One entry for each project, which can thus see what went of its own. */
export async function recordRemoval(
  audit: AuditLog,
  items: Item[],
  actor: string | undefined,
  why: string,
): Promise<void> {
  const entries = [...groupBy(items, ({ project }) => project)].map(([project, own]) => {
    const counts = [...groupBy(own, ({ kind }) => kind)].map(([kind, { length }]) => [kind, length]);
    const message = `Deleting ${own.length} (${counts.map((pair) => pair.join(': ')).join(', ')}) because ${why}`;
    const details = { counts: Object.fromEntries(counts), ids: own.slice(0, MAX_RECORDED_IDS).map(({ id }) => id) };
    return audit.recordDurably({ type: 'storage.prune', project, actor, message, details });
  });
  await Promise.all(entries);
}

/** Deletes those that are still not needed. One that fails does not hold up the rest. */
export async function remove(
  storage: Storage,
  items: Item[],
  actor: string | undefined,
  whyOf: (item: Item) => string,
  signal?: AbortSignal,
): Promise<Removal> {
  const removal: Removal = { removed: [], failed: [] };
  const turns = new Semaphore(AT_ONCE);
  /** `work` gives those of them that went. */
  const attempt = (some: Item[], work: () => Promise<Item[]>): Promise<void> =>
    turns.run(async () => {
      if (signal?.aborted || some.some((item) => item.isNeeded?.())) return;
      try {
        for (const item of await work()) removal.removed.push(item);
      } catch (error) {
        for (const item of some) removal.failed.push({ item, problem: StockadeError.from(error).message });
      }
    });
  const single = items.filter((item) => item.remove);
  for (let from = 0; from < single.length; from += BATCH) {
    const batch = single.slice(from, from + BATCH);
    // Each release goes through all that is stored, so a batch shares one.
    const release = storage.hold(new Set(batch.flatMap(({ parts, base }) => (base ? [base, ...parts] : parts))));
    await Promise.all(
      batch.map((item) => attempt([item], async () => ((await item.remove?.(actor, whyOf(item))) ? [item] : []))),
    );
    await release();
  }
  for (const [name, cache] of storage.caches) {
    const cached = items.filter((item) => item.kind === 'cache' && item.name === name);
    if (cached.length > 0) await attempt(cached, () => drop(cache, cached));
  }
  const strays = items.filter(({ kind }) => kind === 'orphans' || kind === 'foreign');
  const foreign = strays.some(({ kind }) => kind === 'foreign');
  if (strays.length > 0) await attempt(strays, () => storage.sweep({ foreign }).then(() => strays));
  return removal;
}

/** Entries have no ids, and one that has been used since has another time. A cache spares what a build is using. */
async function drop(cache: Cache, items: Item[]): Promise<Item[]> {
  const keyOf = ({ project, usedAtMs }: Item | CacheEntry): string => `${project} ${usedAtMs}`;
  const going = new Set(items.map(keyOf));
  await cache.drop((entry) => going.has(keyOf(entry)));
  const left = new Set(cache.entries().map(keyOf));
  return items.filter((item) => !left.has(keyOf(item)));
}
