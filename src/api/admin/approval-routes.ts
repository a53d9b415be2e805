import { z } from 'zod';
import { type Caller, hasLapsed, requireRole } from '../../access/caller.ts';
import type { ApprovalEvent, Approver } from '../../approvals/approvals.ts';
import { StockadeError } from '../../core/errors.ts';
import { jsonFrame } from '../../core/frames.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { isOperator, type Role } from '../../core/roles.ts';
import { MiB } from '../../core/units.ts';
import { beginFrames } from './frame-reply.ts';
import { type Route, route, time } from './route.ts';

export const APPROVING_ROLES: Role[] = ['approver', 'admin'];
/** More than a list of all that can wait. */
const MAX_UNREAD_BYTES = 8 * MiB;

const approvalSchema = z.object({
  id: z.string(),
  project: z.string(),
  sandbox: z.string(),
  summary: z.string(),
  host: z.string(),
  port: z.int(),
  tool: z.string().nullable(),
  deployment: z.string().nullable(),
  method: z.string().nullable(),
  path: z.string().nullable(),
  queryBytes: z.int(),
  bodyBytes: z.int(),
  digest: z.string(),
  credential: z.string().nullable(),
  policy: z.string(),
  rule: z.string(),
  askedAt: time,
  expiresAt: time,
});

const requestSchema = z.object({
  method: z.string(),
  url: z.string(),
  headers: z.array(z.tuple([z.string(), z.string()])),
  bodyBase64: z.string(),
});

export const digest = z
  .string()
  .toLowerCase()
  .regex(/^[0-9a-f]{64}$/, { error: 'expected all 64 hex digits' });

/** A key can lapse while a stream is open, or while a slow body arrives. */
const lapsed = ({ id }: Caller): StockadeError =>
  new StockadeError('unauthenticated', `The API key ${id} has been revoked or has expired`);

function approverOf(caller: Caller): Approver {
  requireRole(caller, ...APPROVING_ROLES);
  if (hasLapsed(caller)) throw lapsed(caller);
  return { id: caller.id, project: isOperator(caller) ? undefined : caller.project };
}

export const APPROVAL_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/approvals',
    summary: 'List the requests that wait for approval, oldest first',
    reply: z.array(approvalSchema),
    handle: ({ services, caller }) => services.approvals.list(approverOf(caller)),
  }),
  route({
    method: 'get',
    path: '/approval-events',
    summary: 'A frame for each request that waits, and then one whenever a request is asked about or settled',
    frames: 'reply',
    handle({ services: { approvals }, caller, c }) {
      const approver = approverOf(caller);
      const response = c.env.outgoing;
      const tell = (event: ApprovalEvent): void => {
        if (response.writableEnded) return;
        if (hasLapsed(caller)) response.end(jsonFrame('error', lapsed(caller)));
        else if (response.writableLength > MAX_UNREAD_BYTES) response.destroy();
        else response.write(jsonFrame('message', event));
      };
      hangUpSignal(response).throwIfAborted();
      beginFrames(response).flushHeaders();
      response.once('close', approvals.watch(approver, tell));
      for (const approval of approvals.list(approver)) tell({ type: 'asked', approval });
    },
  }),
  route({
    method: 'get',
    path: '/approvals/{id}',
    summary:
      'Read the whole of a request that waits, whose text has one byte to a character, or the arguments of a call',
    reply: approvalSchema.extend({ request: requestSchema.nullable(), arguments: z.string().nullable() }),
    handle: ({ services, caller, id }) => services.approvals.get(approverOf(caller), id),
  }),
  route({
    method: 'post',
    path: '/approvals/{id}/approve',
    summary: 'Have a request sent, once. With `digest`, only if that is its digest',
    body: z.strictObject({ digest: digest.optional() }),
    reply: approvalSchema,
    handle: ({ services, caller, id, body }) =>
      services.approvals.answer(approverOf(caller), id, { ...body, allowed: true }),
  }),
  route({
    method: 'post',
    path: '/approvals/{id}/deny',
    summary: 'Refuse a request. The program that made it is shown `note`',
    body: z.strictObject({
      digest: digest.optional(),
      note: z
        .string()
        .max(1000)
        .regex(/^\P{Cc}*$/u, { error: 'expected one line of text' })
        .optional(),
    }),
    reply: approvalSchema,
    handle: ({ services, caller, id, body }) =>
      services.approvals.answer(approverOf(caller), id, { ...body, allowed: false }),
  }),
];
