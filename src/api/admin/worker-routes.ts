import { z } from 'zod';
import { type Caller, requireOperator } from '../../access/caller.ts';
import { StockadeError } from '../../core/errors.ts';
import { randomHex } from '../../core/ids.ts';
import { TIERS } from '../../core/tiers.ts';
import { DEFAULT_DRAIN_MS, DRAIN_MODES, type Drainer, MAX_DRAIN_MS } from '../../drain/drain.ts';
import type { WorkerPort } from '../../fleet/enrolment-port.ts';
import type { Fleet, Member } from '../../fleet/fleet.ts';
import { WORKER_NAME } from '../../link/peers.ts';
import { type Route, route, time } from './route.ts';

/** Only a cluster has them. */
export interface WorkerServices {
  fleet?: Fleet;
  workerPort?: WorkerPort;
  drains?: Drainer;
}

const HOUR_MS = 3_600_000;

const workerSchema = z.object({
  id: z.string(),
  kind: z.enum(['pod', 'machine']),
  state: z.enum(['ready', 'away', 'lost']),
  cordoned: z.boolean(),
  leaving: z.boolean(),
  drain: z.object({ mode: z.enum(DRAIN_MODES), deadline: time, remaining: z.int() }).nullable(),
  version: z.string(),
  tiers: z.array(z.enum(TIERS)),
  sandboxes: z.int(),
  maxSandboxes: z.int(),
  memoryBytes: z.number(),
  freeMemoryBytes: z.number().nullable(),
  freeDiskBytes: z.number().nullable(),
  seenAt: time,
  certificateExpiresAt: time.nullable(),
});

export type WorkerRow = z.infer<typeof workerSchema>;

const iso = (atMs: number): string => new Date(atMs).toISOString();

function clusterOf({ fleet, workerPort, drains }: WorkerServices, caller: Caller): Required<WorkerServices> {
  requireOperator(caller);
  if (fleet && workerPort && drains) return { fleet, workerPort, drains };
  throw new StockadeError('unsupported', 'This server is one machine, and has no workers', {
    hint: 'To call a cluster, set STOCKADE_API_URL and STOCKADE_API_KEY.',
  });
}

function rowOf({ workerPort, drains }: Required<WorkerServices>, member: Member): WorkerRow {
  const { name, state, cordoned, sandboxes, facts, load } = member;
  const { kind, version, tiers, maxSandboxes, memoryBytes } = facts;
  const drain = drains.statusOf(name);
  const enrolment = workerPort.enrolments.find(name);
  return {
    ...{ id: name, kind, state, cordoned, leaving: load?.leaving ?? false },
    drain: drain ? { mode: drain.mode, deadline: iso(drain.deadlineMs), remaining: drain.remaining } : null,
    ...{ version, tiers, sandboxes, maxSandboxes, memoryBytes },
    freeMemoryBytes: load?.freeMemoryBytes ?? null,
    freeDiskBytes: load?.freeDiskBytes ?? null,
    seenAt: iso(member.seenAtMs),
    certificateExpiresAt: enrolment ? iso(enrolment.expires_at) : null,
  };
}

const memberNamed = (fleet: Fleet, id: string): Member | undefined => fleet.members().find(({ name }) => name === id);

function noWorker(id: string): never {
  throw new StockadeError('not_found', `There is no worker ${id.slice(0, 253)}`, {
    hint: 'See "stockade workers ls".',
  });
}

const describe = (cluster: Required<WorkerServices>, id: string): WorkerRow =>
  rowOf(cluster, memberNamed(cluster.fleet, id) ?? noWorker(id));

export const WORKER_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/workers',
    summary: "List a cluster's workers",
    reply: z.array(workerSchema),
    handle({ services, caller }) {
      const cluster = clusterOf(services, caller);
      const rows = cluster.fleet.members().map((member) => rowOf(cluster, member));
      return rows.sort((a, b) => a.id.localeCompare(b.id));
    },
  }),
  route({
    method: 'post',
    path: '/workers/tokens',
    summary: 'Make a token with which one machine can join as a worker, once',
    body: z.strictObject({
      name: z.string().regex(WORKER_NAME, 'expected lowercase letters, digits, "-" and "."').optional(),
      expiresInMs: z
        .int()
        .min(1)
        .max(7 * 24 * HOUR_MS)
        .default(HOUR_MS),
    }),
    status: 201,
    reply: z.object({ name: z.string(), token: z.string(), expiresAt: time, url: z.string().optional() }),
    async handle({ services, caller, body: { name = `machine-${randomHex(8)}`, expiresInMs } }) {
      const { enrolments } = clusterOf(services, caller).workerPort;
      const { token, expiresAtMs } = await enrolments.makeToken(name, expiresInMs, caller.id);
      return { name, token, expiresAt: iso(expiresAtMs), url: services.config.current.cluster?.workerUrl };
    },
  }),
  route({
    method: 'get',
    path: '/workers/{id}',
    summary: 'Describe a worker',
    reply: workerSchema,
    handle: ({ services, caller, id }) => describe(clusterOf(services, caller), id),
  }),
  route({
    method: 'post',
    path: '/workers/{id}/drain',
    summary: 'Give a worker no new sandboxes, and begin to empty it',
    body: z.strictObject({
      mode: z.enum(DRAIN_MODES).default('move'),
      timeoutMs: z.int().min(0).max(MAX_DRAIN_MS).default(DEFAULT_DRAIN_MS),
    }),
    reply: workerSchema,
    async handle({ services, caller, id, body }) {
      const cluster = clusterOf(services, caller);
      await cluster.drains.drain(describe(cluster, id).id, body, caller.id);
      return describe(cluster, id);
    },
  }),
  route({
    method: 'post',
    path: '/workers/{id}/uncordon',
    summary: 'End any drain of a worker, and give it new sandboxes again',
    reply: workerSchema,
    async handle({ services, caller, id }) {
      const cluster = clusterOf(services, caller);
      await cluster.drains.cancel(describe(cluster, id).id, caller.id);
      return describe(cluster, id);
    },
  }),
  route({
    method: 'delete',
    path: '/workers/{id}',
    summary: "Revoke a worker's certificates and token, and forget it. With force, its sandboxes are lost",
    query: z.object({ force: z.stringbool().optional() }),
    async handle({ services, caller, id, query }) {
      const { fleet, workerPort } = clusterOf(services, caller);
      const sandboxes = memberNamed(fleet, id)?.sandboxes ?? 0;
      if (sandboxes > 0 && !query.force) {
        throw new StockadeError('conflict', `The worker ${id} still has ${sandboxes} of the cluster's sandboxes`, {
          hint: `Run "stockade workers drain ${id}" first, or give --force to lose them.`,
        });
      }
      const wasEnrolled = await workerPort.revoke(id, caller.id);
      if (memberNamed(fleet, id)) await fleet.forget(id, caller.id);
      else if (!wasEnrolled) noWorker(id);
    },
  }),
];
