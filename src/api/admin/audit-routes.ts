import { z } from 'zod';
import { adminScope, requireOperator } from '../../access/caller.ts';
import type { Head } from '../../audit/chain.ts';
import { queryAudit } from '../../audit/query.ts';
import type { Verification } from '../../audit/verify.ts';
import { isoTime, wholeParameter } from '../rest-context.ts';
import { type Route, route, time } from './route.ts';

export interface AuditServices {
  verify(anchors: Head[]): Promise<Verification>;
}

const head = z.object({ seq: z.int(), hash: z.string() });

export const AUDIT_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/audit',
    summary:
      "Read the audit log: an operator all of it, another admin its own project's part. Only an empty page is the end",
    query: z.strictObject({
      sandbox: z.string().optional(),
      type: z
        .string()
        .regex(/^[a-z.]+$/)
        .optional(),
      after: wholeParameter.optional(),
      order: z.enum(['asc', 'desc']).default('asc'),
      limit: wholeParameter.min(1).max(1000).default(100),
    }),
    reply: z.array(
      z.object({
        id: z.int(),
        at: time,
        type: z.string(),
        project: z.string().nullable(),
        sandbox: z.string().nullable(),
        actor: z.string().nullable(),
        message: z.string(),
        details: z.record(z.string(), z.unknown()),
        hash: z.string(),
      }),
    ),
    async handle({ services: { store, audit }, caller, query: { order, ...filter } }) {
      const project = adminScope(caller);
      await audit.committed();
      const records = await queryAudit(store, { ...filter, project, newestFirst: order === 'desc' });
      return records.map(({ id, atMs, ...record }) => ({ id, at: isoTime(atMs), ...record }));
    },
  }),
  route({
    method: 'post',
    path: '/audit/verify',
    summary: 'Check the whole hash chain, and that it passes through heads that were noted before',
    body: z.strictObject({ heads: z.array(head).max(100).default([]) }),
    reply: z.object({ ok: z.boolean(), entries: z.int(), head, problem: z.string().optional() }),
    handle({ services: { auditServices }, caller, body }) {
      requireOperator(caller);
      return auditServices.verify(body.heads);
    },
  }),
];
