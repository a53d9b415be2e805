import { z } from 'zod';
import { requireOperator } from '../../access/caller.ts';
import { parseInput } from '../../core/parse.ts';
import { isOperator } from '../../core/roles.ts';
import { name } from '../../policy/schema.ts';
import type { Secret } from '../../secrets/secret.ts';
import {
  renewalInput,
  renewalSchema,
  secretHosts,
  secretMetadata,
  secretName,
  secretValue,
} from '../../secrets/secret-input.ts';
import { ROTATABLE } from '../../secrets/secrets.ts';
import { isoTime } from '../rest-context.ts';
import { type Route, route, time } from './route.ts';

const secretSchema = z.object({
  id: z.string(),
  project: z.string(),
  name: z.string(),
  version: z.int(),
  hosts: z.array(z.string()),
  shared: z.boolean(),
  metadata: z.record(z.string(), z.string()),
  setBy: z.string(),
  renewal: renewalSchema.nullable(),
  expiresAt: time.nullable(),
  createdAt: time,
  updatedAt: time,
});

export type SecretJson = z.infer<typeof secretSchema>;

function secretJson({ maker, expiresAtMs, createdAtMs, updatedAtMs, ...secret }: Secret): SecretJson {
  return {
    ...secret,
    setBy: maker.id,
    expiresAt: expiresAtMs === null ? null : isoTime(expiresAtMs),
    createdAt: isoTime(createdAtMs),
    updatedAt: isoTime(updatedAtMs),
  };
}

const inProject = z.object({ project: name.optional() });

export const SECRET_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/secrets',
    summary: 'List secrets. No route gives a value',
    query: inProject,
    reply: z.array(secretSchema),
    handle: ({ services, caller, query }) => services.secrets.catalogue.list(caller, query.project).map(secretJson),
  }),
  route({
    method: 'put',
    path: '/secrets/{id}',
    summary: 'Make the secret of this name, or its next version. What is left out stays, but for the expiry',
    query: inProject,
    body: z.strictObject({
      value: secretValue,
      hosts: secretHosts.optional(),
      shared: z.boolean().optional(),
      metadata: secretMetadata.optional(),
      renewal: renewalInput.nullish(),
      expiresInMs: z
        .int()
        .positive()
        .max(100 * 365 * 86_400_000)
        .optional(),
    }),
    reply: secretSchema,
    async handle({ services: { secrets, projects }, caller, id, query: { project }, body }) {
      if (project && isOperator(caller)) projects.get(project);
      return secretJson(
        await secrets.catalogue.set(caller, parseInput(secretName, id, "The secret's name"), body, project),
      );
    },
  }),
  route({
    method: 'delete',
    path: '/secrets/{id}',
    summary: 'Delete a secret, by its name or id',
    query: inProject,
    reply: secretSchema,
    handle: async ({ services, caller, id, query }) =>
      secretJson(await services.secrets.catalogue.remove(caller, id, query.project)),
  }),
  route({
    method: 'post',
    path: '/rotations',
    summary: "Replace the master key, the gate's CA or the key that signs identity tokens",
    body: z.strictObject({ key: z.enum(ROTATABLE) }),
    handle({ services, caller, body }) {
      requireOperator(caller);
      return services.secrets.rotate(body.key, caller.id);
    },
  }),
  route({
    method: 'get',
    path: '/ca',
    summary: "The certificate of the gate's CA, in PEM",
    reply: z.object({ certificate: z.string() }),
    handle: async ({ services }) => ({ certificate: await services.secrets.gateAuthority.root() }),
  }),
  route({
    method: 'get',
    path: '/jwks.json',
    summary: 'The public keys that identity tokens are checked against',
    open: true,
    reply: z.object({ keys: z.array(z.record(z.string(), z.string())) }),
    handle: async ({ services }) => ({ keys: await services.secrets.identity.publicKeys() }),
  }),
];
