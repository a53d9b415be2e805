import { z } from 'zod';
import { ALL_POLICIES, type Caller, requireOperator } from '../../access/caller.ts';
import { findPolicy } from '../../access/policy-choice.ts';
import { BUDGET_PERIODS, type Project } from '../../access/projects.ts';
import type { Spend } from '../../broker/ledger/reservation.ts';
import { parseInput } from '../../core/parse.ts';
import { ROLES } from '../../core/roles.ts';
import { TIERS } from '../../core/tiers.ts';
import { name } from '../../policy/schema.ts';
import { isoTime } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { type Route, route, time } from './route.ts';

const tier = z.enum(TIERS, { error: 'expected container, gvisor or microvm' });

export const keySchema = z.object({
  id: z.string(),
  project: z.string(),
  name: z.string(),
  role: z.enum(ROLES),
  policies: z.array(z.string()),
  defaultPolicy: z.string().nullable(),
  minimumTier: tier.nullable(),
  createdAt: time,
  expiresAt: time.nullable(),
  revokedAt: time.nullable(),
});

export type KeyJson = z.infer<typeof keySchema>;

export function keyJson({ createdAtMs, expiresAtMs, revokedAtMs, ...key }: Caller): KeyJson {
  const optional = (ms: number | null): string | null => (ms === null ? null : isoTime(ms));
  return {
    ...key,
    createdAt: isoTime(createdAtMs),
    expiresAt: optional(expiresAtMs),
    revokedAt: optional(revokedAtMs),
  };
}

const projectSettings = z.strictObject({
  defaultPolicy: name.nullable(),
  minimumTier: tier.nullable(),
  maxSandboxes: z.int32().min(0).nullable(),
  maxMemoryBytes: z.int().min(0).nullable(),
  maxCpus: z.number().min(0).nullable(),
  maxStorageBytes: z.int().min(0).nullable(),
  budgetUsd: z.number().min(0).max(1e9).nullable(),
  budgetTokens: z.int().min(0).nullable(),
  budgetPeriod: z.enum(BUDGET_PERIODS),
});

const projectSchema = projectSettings.extend({
  id: z.string(),
  createdAt: time,
  inUse: z.object({ sandboxes: z.int(), memoryBytes: z.int(), cpus: z.number(), storageBytes: z.int() }),
  /** In the budget's present period. */
  spent: z.object({ usd: z.number(), tokens: z.number() }),
});

export type ProjectJson = z.infer<typeof projectSchema>;

async function projectsJson({ sandboxes, usage, ledger }: Services, projects: Project[]): Promise<ProjectJson[]> {
  const storedBy = await usage.stored();
  const spent = await Promise.all(projects.map(({ id }) => ledger.spendOfProject(id)));
  return projects.map(({ createdAtMs, ...project }, index) => ({
    ...project,
    createdAt: isoTime(createdAtMs),
    inUse: { ...sandboxes.quotas.useOf(project.id), storageBytes: storedBy(project.id) },
    spent: spent[index] as Spend,
  }));
}

export const ACCESS_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/keys',
    summary: 'List keys',
    reply: z.array(keySchema),
    handle: ({ services, caller }) => services.keys.list(caller).map(keyJson),
  }),
  route({
    method: 'post',
    path: '/keys',
    summary: 'Make a key. The reply is the only place where it is ever shown',
    body: z.strictObject({
      name: z.string().max(200).default(''),
      role: z.enum(ROLES).default('runner'),
      project: name.optional(),
      policies: z
        .array(z.union([z.literal(ALL_POLICIES), name]))
        .min(1)
        .max(100)
        .optional(),
      minimumTier: tier.optional(),
      expiresInMs: z
        .int()
        .positive()
        .max(100 * 365 * 86_400_000)
        .optional(),
    }),
    status: 201,
    reply: keySchema.extend({ key: z.string() }),
    async handle({ services, caller, body }) {
      const { key, secret } = await services.keys.create(caller, body);
      return { ...keyJson(key), key: secret };
    },
  }),
  route({
    method: 'delete',
    path: '/keys/{id}',
    summary: 'Revoke a key',
    reply: keySchema,
    handle: async ({ services, caller, id }) => keyJson(await services.keys.revoke(caller, id)),
  }),
  route({
    method: 'get',
    path: '/projects',
    summary: 'List projects, with their quotas and use',
    reply: z.array(projectSchema),
    handle: ({ services, caller }) => projectsJson(services, services.projects.list(caller)),
  }),
  route({
    method: 'put',
    path: '/projects/{id}',
    summary: 'Make or change a project. Null lifts a quota, and what is left out stays as it is',
    body: projectSettings.partial(),
    reply: projectSchema,
    async handle({ services, caller, id, body }) {
      requireOperator(caller);
      if (body.defaultPolicy) findPolicy(services.config.current, body.defaultPolicy);
      const project = await services.projects.set(caller, parseInput(name, id, "The project's name"), body);
      return (await projectsJson(services, [project]))[0] as ProjectJson;
    },
  }),
];
