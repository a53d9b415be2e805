import { z } from 'zod';
import { BUDGET_PERIODS } from '../../access/projects.ts';
import { type Route, route } from '../admin/route.ts';
import { sandboxJson, sandboxSchema } from '../admin/sandbox-routes.ts';
import { wholeParameter } from '../rest-context.ts';

const RECENT_SAMPLES = 24;
const LIST_FRESH_MS = 6000;
const PAGE_FRESH_MS = 1500;

const sample = z.object({ atMs: z.number(), cpuPercent: z.number(), memoryBytes: z.number(), diskBytes: z.number() });
const sampledSchema = sandboxSchema.extend({ samples: z.array(sample) });
const overviewSchema = z.object({
  counts: z.object({ running: z.int(), paused: z.int(), frozen: z.int() }),
  matching: z.int(),
  sandboxes: z.array(sampledSchema),
});
const detailSchema = sampledSchema.extend({ session: z.string().optional(), previews: z.string() });

const budgetSchema = z.object({
  id: z.string(),
  usd: z.number().nullable(),
  tokens: z.number().nullable(),
  period: z.enum(BUDGET_PERIODS),
  spent: z.object({ usd: z.number(), tokens: z.number() }),
});

export type BudgetJson = z.infer<typeof budgetSchema>;
export type OverviewJson = z.infer<typeof overviewSchema>;
export type SandboxDetailJson = z.infer<typeof detailSchema>;

function mentions({ id, template, policy, tier, metadata }: z.infer<typeof sandboxSchema>, text: string): boolean {
  const pairs = Object.entries(metadata).map((pair) => pair.join('='));
  return [id, template, policy, tier, ...pairs].some((word) => word.toLowerCase().includes(text));
}

export const OVERVIEW_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/sandbox-overview',
    summary: "Count the project's sandboxes, and give a page of them, newest first, with their recent use",
    query: z.strictObject({
      text: z.string().max(1000).trim().toLowerCase().default(''),
      state: sandboxSchema.shape.state.optional(),
      offset: wholeParameter.default(0),
      limit: wholeParameter.min(1).max(200).default(50),
    }),
    reply: overviewSchema,
    async handle({ services: { sandboxes, metrics }, caller, query: { text, state, offset, limit } }) {
      const all = sandboxes.list(caller).map((sandbox) => ({ sandbox, json: sandboxJson(sandbox) }));
      const counts = { running: 0, paused: 0, frozen: 0 };
      for (const { json } of all) counts[json.state]++;
      const found = all
        .filter(({ json }) => (state ?? json.state) === json.state && mentions(json, text))
        .sort((a, b) => b.sandbox.record.startedAtMs - a.sandbox.record.startedAtMs);
      const page = found.slice(offset, offset + limit).map(async ({ sandbox, json }) => {
        const samples = await metrics.recent(sandbox, LIST_FRESH_MS);
        return { ...json, samples: samples.slice(-RECENT_SAMPLES).map((each) => sample.parse(each)) };
      });
      return { counts, matching: found.length, sandboxes: await Promise.all(page) };
    },
  }),
  route({
    method: 'get',
    path: '/sandboxes/{id}',
    summary: 'Describe a sandbox, with its use of processors, memory and disk over time',
    reply: detailSchema,
    async handle({ services: { sandboxes, metrics }, caller, id }) {
      const sandbox = sandboxes.get(caller, id);
      const samples = await metrics.recent(sandbox, PAGE_FRESH_MS);
      const { session, policy } = sandbox.record;
      return {
        ...sandboxJson(sandbox),
        session: session?.id,
        previews: policy.previews,
        samples: samples.map((each) => sample.parse(each)),
      };
    },
  }),
  route({
    method: 'get',
    path: '/budgets',
    summary:
      'List the projects that have a budget, and what they have spent of it. Unlike /projects, it measures no disk',
    reply: z.array(budgetSchema),
    handle({ services: { projects, ledger }, caller }) {
      const limited = projects
        .list(caller)
        .filter(({ budgetUsd, budgetTokens }) => (budgetUsd ?? budgetTokens) !== null);
      return Promise.all(
        limited.map(async ({ id, budgetUsd: usd, budgetTokens: tokens, budgetPeriod: period }) => ({
          ...{ id, usd, tokens, period },
          spent: await ledger.spendOfProject(id),
        })),
      );
    },
  }),
];
