import { z } from 'zod';
import { requireRole } from '../../access/caller.ts';
import { fromNano } from '../../broker/ledger/amount.ts';
import type { Ledger } from '../../broker/ledger/ledger.ts';
import { GROUPS, type Selection, type Sums } from '../../broker/ledger/report.ts';
import { StockadeError } from '../../core/errors.ts';
import { isOperator } from '../../core/roles.ts';
import { name } from '../../policy/schema.ts';
import { type Route, route } from './route.ts';

/** What `compose` adds to the services. */
export interface UsageServices {
  ledger: Ledger;
  /** Up to this moment, for running sandboxes too. */
  reportUsage(selection: Selection): Promise<Sums[]>;
}

const MAX_ROWS = 100_000;

const day = z.iso.date({ error: 'expected a day, such as 2030-01-31' }).optional();
const groups = z
  .string()
  .refine((text) => groupsIn(text).every((word) => GROUPS.some((group) => group === word)), {
    error: `expected some of ${GROUPS.join(', ')}, with commas between`,
  })
  .default('project,day');

function groupsIn(text: string): string[] {
  return text.split(',').map((word) => word.trim().toLowerCase());
}

const usageSchema = z.object({
  id: z.string(),
  project: z.string().optional(),
  session: z.string().optional(),
  day: z.string().optional(),
  model: z.string().optional(),
  usd: z.number(),
  calls: z.number(),
  estimatedCalls: z.number(),
  inputTokens: z.number(),
  outputTokens: z.number(),
  cacheReadTokens: z.number(),
  cacheWriteTokens: z.number(),
  reasoningTokens: z.number(),
  cpuSeconds: z.number(),
  runningSeconds: z.number(),
  memoryGibSeconds: z.number(),
});

export type UsageJson = z.infer<typeof usageSchema>;

function usageJson({ project, session, day, model, ...sums }: Sums): UsageJson {
  return {
    id: [project, session, day, model].filter((part) => part !== undefined).join(':'),
    ...{ project, session, day, model },
    usd: fromNano(sums.nano_usd),
    calls: sums.calls,
    estimatedCalls: sums.estimated_calls,
    inputTokens: sums.input_tokens,
    outputTokens: sums.output_tokens,
    cacheReadTokens: sums.cache_read_tokens,
    cacheWriteTokens: sums.cache_write_tokens,
    reasoningTokens: sums.reasoning_tokens,
    cpuSeconds: sums.cpu_us / 1e6,
    runningSeconds: sums.running_ms / 1000,
    memoryGibSeconds: Math.round((sums.memory_mib_ms / 1024) * 1000) / 1e6,
  };
}

export const USAGE_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/usage',
    summary: "Sum model spend and sandbox time: for an operator of all projects, and otherwise of the key's own",
    query: z.strictObject({ by: groups, project: name.optional(), session: name.optional(), since: day, until: day }),
    reply: z.array(usageSchema),
    async handle({ services, caller, query }) {
      requireRole(caller, 'runner', 'admin');
      const project = query.project ?? (isOperator(caller) ? undefined : caller.project);
      if (project !== caller.project && !isOperator(caller))
        throw new StockadeError('denied', `This key may read the usage of the project "${caller.project}" only`);
      if (project !== undefined) services.projects.get(project);
      if (query.since && query.until && query.since > query.until)
        throw new StockadeError('invalid_argument', `The first day, ${query.since}, is after the last, ${query.until}`);
      const asked = groupsIn(query.by);
      // A session's id means something only within its project.
      const by = GROUPS.filter((group) => asked.includes(group) || (group === 'project' && asked.includes('session')));
      const rows = await services.reportUsage({ ...query, project, by, limit: MAX_ROWS + 1 });
      if (rows.length <= MAX_ROWS) return rows.map(usageJson);
      throw new StockadeError('too_large', `The report has more than ${MAX_ROWS} rows, the limit`, {
        hint: 'Ask for fewer days or one project, or do not group by session.',
      });
    },
  }),
];
