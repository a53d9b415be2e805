import { z } from 'zod';
import { adminScope, type Caller, requireOperator } from '../../access/caller.ts';
import type { Head, Verification } from '../../audit/chain.ts';
import { EVENT_TYPES, isOfType } from '../../audit/event.ts';
import type { AuditRecord, Selection } from '../../audit/query.ts';
import type { AuditSearch } from '../../audit/search.ts';
import { StockadeError } from '../../core/errors.ts';
import { send } from '../../core/frame-stream.ts';
import { isoTime, wholeParameter } from '../rest-context.ts';
import { type Route, route, time } from './route.ts';

export interface AuditServices {
  search: AuditSearch['find'];
  verify(noted: Head[]): Promise<Verification>;
  export(selection: Selection, write: (text: string) => Promise<void>): Promise<void>;
  /** On one line. */
  publicKey(): string;
}

/** An export holds up pruning, so a client that stops reading is cut off. */
const STALLED_EXPORT_MS = 300_000;
const SEARCH_STEP_MS = 100;

const head = z.object({ seq: z.int(), hash: z.string() });
const words = z.string().min(1).max(1000).optional();
const moment = z.iso.datetime({ offset: true }).transform(Date.parse).optional();

/** The types of the kind that was named, or else the kinds. */
function typesNear(wanted: string): string[] {
  const kindOf = (type: string): string => type.split('.')[0] as string;
  const ofKind = EVENT_TYPES.filter((type) => kindOf(type) === kindOf(wanted));
  return ofKind.length > 0 ? ofKind : [...new Set(EVENT_TYPES.map(kindOf))];
}

const filter = z.strictObject({
  project: words,
  sandbox: words,
  type: z
    .string()
    .toLowerCase()
    // A misspelt one would match nothing, which reads as "it never happened".
    .refine((wanted) => EVENT_TYPES.some((type) => isOfType(type, wanted)), {
      error: ({ input }) => `expected one of ${typesNear(String(input)).join(', ')}`,
    })
    .optional(),
  actor: words,
  text: words,
  since: moment,
  until: moment,
});

function selectionFor(caller: Caller, { since, until, project, ...rest }: z.output<typeof filter>): Selection {
  const scope = adminScope(caller);
  if (scope !== undefined && project !== undefined && project !== scope)
    throw new StockadeError('denied', `This key may read the audit log of the project "${scope}" only`);
  return { project: scope ?? project, ...rest, fromMs: since, untilMs: until };
}

const paging = { after: wholeParameter.optional(), limit: wholeParameter.min(1).max(1000).default(100) };

const entrySchema = z.object({
  id: z.int(),
  at: time,
  type: z.string(),
  project: z.string().nullable(),
  sandbox: z.string().nullable(),
  actor: z.string().nullable(),
  message: z.string(),
  details: z.record(z.string(), z.unknown()),
  hash: z.string(),
  erasedBy: z.int().optional(),
});
const searchSchema = z.object({ entries: z.array(entrySchema), next: z.int().optional() });

export type AuditSearchJson = z.infer<typeof searchSchema>;

const entryJson = ({ id, atMs, ...record }: AuditRecord) => ({ id, at: isoTime(atMs), ...record });

export const AUDIT_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/audit',
    summary:
      "Read the audit log: an operator all of it, another admin its own project's part. Only an empty page is the end",
    query: filter.extend({ ...paging, order: z.enum(['asc', 'desc']).default('asc') }),
    reply: z.array(entrySchema),
    async handle({ services: { audit, auditServices }, caller, query: { order, after, limit, ...wanted } }) {
      const selection = selectionFor(caller, wanted);
      await audit.committed();
      const { records } = await auditServices.search({ ...selection, after, limit, newestFirst: order === 'desc' });
      return records.map(entryJson);
    },
  }),
  route({
    method: 'get',
    path: '/audit/search',
    summary: `Like /audit, newest first, but it answers after ${SEARCH_STEP_MS} ms with what it has. Give \`next\` as \`after\` to go on`,
    query: filter.extend(paging),
    reply: searchSchema,
    async handle({ services: { audit, auditServices }, caller, query: { after, limit, ...wanted } }) {
      const selection = { ...selectionFor(caller, wanted), after, limit, newestFirst: true };
      await audit.committed();
      const { records, next } = await auditServices.search(selection, SEARCH_STEP_MS);
      return { entries: records.map(entryJson), next };
    },
  }),
  route({
    method: 'get',
    path: '/audit/export',
    summary: 'Export the audit log, or the part that a filter selects, as signed JSON Lines',
    query: filter,
    async handle({ services: { audit, auditServices }, caller, query, c }) {
      const selection = selectionFor(caller, query);
      const { project, id: actor } = caller;
      await audit.record({
        type: 'audit.export',
        project,
        actor,
        message: 'Exporting the audit log',
        details: { selection },
      });
      const response = c.env.outgoing.writeHead(200, { 'Content-Type': 'application/x-ndjson' });
      await auditServices.export(selection, async (text) => {
        const stalled = setTimeout(() => response.destroy(), STALLED_EXPORT_MS);
        await send(response, text).finally(() => clearTimeout(stalled));
      });
      response.end();
    },
  }),
  route({
    method: 'get',
    path: '/audit/key',
    summary: 'Give the public key that verifies exports: Ed25519, as the base64 of its SPKI',
    reply: z.object({ key: z.string() }),
    handle: ({ services: { auditServices } }) => ({ key: auditServices.publicKey() }),
  }),
  route({
    method: 'post',
    path: '/audit/verify',
    summary: 'Check the whole hash chain, and that it passes through heads that were noted before',
    body: z.strictObject({ heads: z.array(head).max(100).default([]) }),
    reply: z.object({
      ok: z.boolean(),
      entries: z.int(),
      erased: z.int().optional(),
      after: z.int(),
      head,
      problem: z.string().optional(),
    }),
    handle({ services: { auditServices }, caller, body }) {
      requireOperator(caller);
      return auditServices.verify(body.heads);
    },
  }),
];
