import { z } from 'zod';
import { referenceOf } from '../../catalogue/names.ts';
import type { Found } from '../../catalogue/template.ts';
import { StockadeError } from '../../core/errors.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { MAX_FORKS } from '../e2b/snapshot-routes.ts';
import { isoTime } from '../rest-context.ts';
import { type Route, route, time } from './route.ts';
import { sandboxJson, sandboxSchema } from './sandbox-routes.ts';

const DEFAULT_TIMEOUT_MS = 300_000;

const reference = z.string().min(1).max(300);
const timeoutMs = z.int().positive().optional();
const memoryKept = z.boolean();

const snapshotSchema = z.object({
  id: z.string(),
  sandbox: z.string(),
  policy: z.string(),
  memoryKept,
  cold: z.boolean(),
  createdAt: time,
  usedAt: time,
  metadata: z.record(z.string(), z.string()),
});

function snapshotJson(found: Found): z.infer<typeof snapshotSchema> {
  const { snapshot, cold = false, createdAtMs, usedAtMs } = found.version;
  const { sandbox = '', policy = '', metadata = {} } = snapshot ?? {};
  const id = referenceOf(found).replace(/:default$/, '');
  return {
    id,
    sandbox,
    policy,
    memoryKept: false,
    cold,
    createdAt: isoTime(createdAtMs),
    usedAt: isoTime(usedAtMs),
    metadata,
  };
}

export const SNAPSHOT_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/sandboxes/{id}/pause',
    summary: 'Pause a sandbox, with its processes or with its files only',
    body: z.strictObject({ filesOnly: z.boolean().default(false) }),
    reply: sandboxSchema,
    handle: async ({ services, caller, id, body }) =>
      sandboxJson(await services.lives.pause(caller, id, { memory: !body.filesOnly })),
  }),
  route({
    method: 'post',
    path: '/sandboxes/{id}/resume',
    summary: 'Resume a sandbox. One that is running only has its deadline put off',
    body: z.strictObject({ filesOnly: z.boolean().default(false), timeoutMs }),
    reply: sandboxSchema.extend({ memoryKept }),
    async handle({ services: { lives, sandboxes }, caller, id, body, c }) {
      const { epoch } = sandboxes.get(caller, id).record;
      const timeout = { ms: body.timeoutMs ?? DEFAULT_TIMEOUT_MS, isDefault: body.timeoutMs === undefined };
      const { sandbox } = await lives.connect(caller, id, {
        timeout,
        filesOnly: body.filesOnly,
        signal: hangUpSignal(c.env.outgoing),
      });
      return { ...sandboxJson(sandbox), memoryKept: sandbox.record.epoch === epoch };
    },
  }),
  route({
    method: 'post',
    path: '/sandboxes/{id}/snapshots',
    summary: "Keep a sandbox's files as a template, while it runs on",
    body: z.strictObject({ name: reference.optional() }),
    status: 201,
    reply: snapshotSchema,
    handle: async ({ services, caller, id, body, c }) =>
      snapshotJson(await services.snapshots.create(caller, id, body.name, hangUpSignal(c.env.outgoing))),
  }),
  route({
    method: 'post',
    path: '/sandboxes/{id}/fork',
    summary: "Make sandboxes with a copy of this one's files and settings",
    body: z.strictObject({ count: z.int().min(1).max(MAX_FORKS).default(1), timeoutMs }),
    status: 201,
    reply: z.object({
      memoryKept,
      sandboxes: z.array(sandboxSchema),
      errors: z.array(z.object({ code: z.string(), message: z.string() })),
    }),
    async handle({ services, caller, id, body, c }) {
      const copies = await services.snapshots.fork(
        caller,
        id,
        { ...body, defaultTimeoutMs: DEFAULT_TIMEOUT_MS },
        hangUpSignal(c.env.outgoing),
      );
      return {
        memoryKept: false,
        sandboxes: copies.flatMap((copy) => (copy instanceof StockadeError ? [] : sandboxJson(copy))),
        errors: copies.flatMap((copy) => (copy instanceof StockadeError ? copy.toJSON() : [])),
      };
    },
  }),
  route({
    method: 'post',
    path: '/sandboxes/{id}/reset',
    summary: "Replace a sandbox's files with a snapshot's or a template's, and boot it again under the same id",
    body: z.strictObject({ snapshot: reference }),
    reply: sandboxSchema.extend({ memoryKept }),
    async handle({ services, caller, id, body, c }) {
      const sandbox = await services.snapshots.reset(caller, id, body.snapshot, hangUpSignal(c.env.outgoing));
      return { ...sandboxJson(sandbox), memoryKept: false };
    },
  }),
  route({
    method: 'get',
    path: '/snapshots',
    summary: "List the project's snapshots, newest first",
    reply: z.array(snapshotSchema),
    handle: ({ services, caller }) => services.snapshots.list(caller).map(snapshotJson),
  }),
  route({
    method: 'delete',
    path: '/snapshots/{id}',
    summary: 'Delete a snapshot, and every copy of it',
    handle: ({ services, caller, id }) => services.snapshots.remove(caller, id),
  }),
  route({
    method: 'put',
    path: '/pools',
    summary: 'Keep sandboxes of a template or a snapshot warm. A size of 0 removes the pool',
    body: z.strictObject({
      template: reference,
      policy: z.string().max(256).optional(),
      size: z.int().min(0).max(4096),
    }),
    handle: ({ services, caller, body }) => services.pools.set(caller, body),
  }),
];
