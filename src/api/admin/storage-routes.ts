import { z } from 'zod';
import { isSandboxId } from '../../core/ids.ts';
import { name } from '../../policy/schema.ts';
import { type Item, KINDS, sum, TARGETS } from '../../retention/item.ts';
import type { Pruner } from '../../retention/pruner.ts';
import type { Usage } from '../../retention/usage.ts';
import { isoTime } from '../rest-context.ts';
import { type Route, route, time } from './route.ts';

/** What `compose` adds to the services. */
export interface StorageServices {
  usage: Usage;
  pruner: Pruner;
}

const itemSchema = z.object({
  id: z.string(),
  kind: z.enum(KINDS),
  name: z.string().optional(),
  project: z.string().optional(),
  bytes: z.int(),
  usedAt: time.optional(),
});

const usageSchema = z.object({
  id: z.enum(KINDS),
  count: z.int(),
  bytes: z.int(),
  reclaimableBytes: z.int(),
  items: z.array(itemSchema.extend({ prunable: z.boolean(), expiresAt: time.optional() })).optional(),
});

const prunedSchema = z.object({
  dryRun: z.boolean(),
  freedBytes: z.int(),
  freedColdBytes: z.int(),
  erasedEntries: z.int(),
  items: z.array(itemSchema),
  failed: z.array(itemSchema.extend({ problem: z.string() })),
});

const pruneSchema = z
  .strictObject({
    targets: z.array(z.enum(TARGETS)).min(1).max(100).default(['unused']),
    project: name.optional(),
    allProjects: z.boolean().optional(),
    // An empty list, as from a variable that was not set, must not read as no filter.
    sandboxes: z
      .array(z.string().refine(isSandboxId, { error: "expected a sandbox's id" }))
      .min(1)
      .max(1000)
      .optional(),
    metadata: z
      .array(z.tuple([z.string().min(1), z.string()]))
      .min(1)
      .max(100)
      .optional(),
    olderThanMs: z.int().positive().optional(),
    dryRun: z.boolean().default(false),
  })
  .refine(({ project, allProjects }) => !(project && allProjects), { error: 'name one project or all, not both' })
  .refine(
    ({ targets, sandboxes, metadata }) =>
      !(sandboxes || metadata) || targets.some((target) => target !== 'unused' && target !== 'foreign'),
    {
      error:
        'only snapshots, paused sandboxes and logs have a sandbox and metadata; ask for one of those (--snapshots, --paused, --logs)',
    },
  );

export type UsageJson = z.infer<typeof usageSchema>;
export type PruneBody = z.input<typeof pruneSchema>;
export type PrunedJson = z.infer<typeof prunedSchema>;

function itemJson({ id, kind, name, project, usedAtMs }: Item, bytes: number): z.infer<typeof itemSchema> {
  return { id, kind, name, project, bytes, usedAt: usedAtMs === undefined ? undefined : isoTime(usedAtMs) };
}

const expiryOf = ({ kept, usedAtMs = 0 }: Item): string | undefined => kept && isoTime(usedAtMs + kept.ms);

export const STORAGE_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/storage',
    summary: "Say what is stored, by kind: to an operator everything, to others their project's",
    query: z.strictObject({ project: name.optional(), items: z.stringbool().default(false) }),
    reply: z.array(usageSchema),
    handle: async ({ services, caller, query }) =>
      (await services.usage.report(caller, query.project)).map(({ kind, items, ...totals }) => ({
        id: kind,
        ...totals,
        items: query.items
          ? items.map(({ item, bytes, isPrunable }) => ({
              ...itemJson(item, bytes),
              kind,
              prunable: isPrunable,
              expiresAt: expiryOf(item),
            }))
          : undefined,
      })),
  }),
  route({
    method: 'post',
    path: '/storage/prune',
    summary: 'Delete what nothing uses or, if asked, snapshots, paused sandboxes and the logs of ended ones',
    body: pruneSchema,
    reply: prunedSchema,
    async handle({ services, caller, body }) {
      const { removed, failed, logs } = await services.pruner.prune(caller, body);
      return {
        dryRun: body.dryRun,
        freedBytes: sum(removed.map(({ bytes }) => bytes)),
        freedColdBytes: sum(removed.map(({ item }) => item.coldBytes ?? 0)),
        erasedEntries: sum(logs.map(({ entries }) => entries)),
        items: [
          ...removed.map(({ item, bytes }) => itemJson(item, bytes)),
          ...logs.map(({ sandbox: id, project, bytes, atMs }) =>
            itemJson({ kind: 'logs', id, project, parts: [], usedAtMs: atMs }, bytes),
          ),
        ],
        failed: failed.map(({ item, problem }) => ({ ...itemJson(item, 0), problem })),
      };
    },
  }),
];
