import { z } from 'zod';
import type { Caller } from '../../access/caller.ts';
import { isOfType } from '../../audit/event.ts';
import { type AuditFilter, type AuditRecord, queryAudit } from '../../audit/query.ts';
import { TIMELINE_KINDS, type TimelineKind } from '../../core/timeline-kinds.ts';
import { LOG_LEVELS, levelOf, requireLog } from '../../sandboxes/logs.ts';
import { type Route, route, time } from '../admin/route.ts';
import { isoTime, wholeParameter } from '../rest-context.ts';
import type { Services } from '../services.ts';

const MAX_SANDBOXES_OF_SESSION = 100;
/** Keystrokes and looks at files would bury the rest. The audit log has them. */
const CHATTER = ['command.input', 'file.inspect'];

const query = z.strictObject({
  kind: z.enum(Object.keys(TIMELINE_KINDS) as TimelineKind[]).optional(),
  before: wholeParameter.optional(),
  limit: wholeParameter.min(1).max(1000).default(100),
});

const lenient = <T extends z.ZodType>(schema: T) => schema.optional().catch(undefined);

/** The details that the CLI's notices and the usage report would give a runner too. */
const factsSchema = z.object({
  decision: lenient(z.object({ policy: z.string(), rule: z.string(), suggestion: z.string().optional() })),
  spend: lenient(z.object({ usd: z.number(), tokens: z.number() })),
  durationMs: lenient(z.number()),
});

const entrySchema = factsSchema.extend({
  id: z.int(),
  at: time,
  type: z.string(),
  level: z.enum(LOG_LEVELS),
  sandbox: z.string().nullable(),
  message: z.string(),
  details: z.record(z.string(), z.unknown()).optional().describe('For an admin only'),
});

export type TimelineEntry = z.infer<typeof entrySchema>;

function timelineEntry(caller: Caller, record: AuditRecord): TimelineEntry {
  const { id, atMs, type, sandbox, message, details } = record;
  return {
    ...{ id, at: isoTime(atMs), type, level: levelOf(record), sandbox, message },
    ...factsSchema.parse(details),
    details: caller.role === 'admin' ? details : undefined,
  };
}

function filterOf({ project }: Caller, { kind, before, limit }: z.output<typeof query>): AuditFilter {
  return {
    project,
    types: kind && TIMELINE_KINDS[kind],
    exceptTypes: CHATTER,
    after: before,
    limit,
    newestFirst: true,
  };
}

/** Its own entries name each sandbox that it has had. */
async function sessionRecords(services: Services, caller: Caller, id: string, filter: AuditFilter) {
  const { project, createdAtMs } = services.sessions.get(caller, id).record;
  const selection = { project, type: 'session', text: id, fromMs: createdAtMs, newestFirst: true, limit: 1000 };
  const { records } = await services.auditServices.search(selection);
  const own = records.filter(({ details }) => details.session === id);
  const isWanted = ({ id, type }: AuditRecord): boolean =>
    id < (filter.after ?? Infinity) && (filter.types?.some((wanted) => isOfType(type, wanted)) ?? true);
  let found = own.filter((record) => record.sandbox === null && isWanted(record));
  const sandboxes = [...new Set(own.flatMap(({ sandbox }) => sandbox ?? []))].slice(0, MAX_SANDBOXES_OF_SESSION);
  for (const sandbox of sandboxes) {
    const more = await queryAudit(services.store, { ...filter, sandbox });
    found = [...found, ...more].sort((a, b) => b.id - a.id).slice(0, filter.limit);
  }
  return found;
}

export const TIMELINE_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/sandboxes/{id}/timeline',
    summary: 'Read what a sandbox did, newest first, also after its end',
    query,
    reply: z.array(entrySchema),
    async handle({ services: { audit, store }, caller, id, query }) {
      await audit.committed();
      await requireLog(store, caller, id);
      const records = await queryAudit(store, { ...filterOf(caller, query), sandbox: id });
      return records.map((record) => timelineEntry(caller, record));
    },
  }),
  route({
    method: 'get',
    path: '/sessions/{id}/timeline',
    summary: 'Read what a session did in all of its sandboxes, newest first',
    query,
    reply: z.array(entrySchema),
    async handle({ services, caller, id, query }) {
      await services.audit.committed();
      const records = await sessionRecords(services, caller, id, filterOf(caller, query));
      return records.map((record) => timelineEntry(caller, record));
    },
  }),
];
