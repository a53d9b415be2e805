import { z } from 'zod';
import { adminScope, requireOperator } from '../../access/caller.ts';
import { queryAudit } from '../../audit/query.ts';
import { isoTime, wholeParameter } from '../rest-context.ts';
import { keyJson, keySchema } from './access-routes.ts';
import { type Route, route, time } from './route.ts';

const head = z.object({ seq: z.int(), hash: z.string() });

export const SERVER_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/server',
    summary: 'Describe the server, its warm pools and the key that asks',
    reply: z.object({
      version: z.string(),
      exitsWhenIdle: z.boolean(),
      pools: z.array(z.object({ policy: z.string(), size: z.int(), ready: z.int() })),
      key: keySchema,
    }),
    async handle({ services: { server }, caller }) {
      return {
        version: server.version,
        exitsWhenIdle: server.exitsWhenIdle,
        pools: (await server.status()).pools,
        key: keyJson(caller),
      };
    },
  }),
  route({
    method: 'post',
    path: '/server/stop',
    summary: 'Stop the server. Sandboxes run on until their deadlines, unless they are killed first',
    body: z.strictObject({ killSandboxes: z.boolean().default(false) }),
    reply: z.object({ sandboxes: z.int() }),
    handle({ services: { server, sandboxes }, caller, body, c }) {
      requireOperator(caller);
      c.env.outgoing.once('close', () => server.stop(caller.id, body.killSandboxes));
      return { sandboxes: body.killSandboxes ? 0 : sandboxes.all().length };
    },
  }),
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
    handle({ services: { server }, caller, body }) {
      requireOperator(caller);
      return server.verifyAudit(body.heads);
    },
  }),
];
