import { z } from 'zod';
import type { Deployment, DeploymentDetails, DeployOrder } from '../../core/deployment-api.ts';
import { DEPLOYMENT_STATES } from '../../core/deployment-shapes.ts';
import { deployRequest } from '../../deployments/deploy-request.ts';
import { cString } from '../../sandboxes/create-request.ts';
import { uploadHash } from '../../templates/plan-schema.ts';
import { time } from './route.ts';

export const deployOrder = deployRequest.extend({
  directory: z
    .strictObject({
      upload: uploadHash,
      template: deployRequest.shape.template,
      build: cString.max(16_384).optional(),
    })
    .optional(),
}) satisfies z.ZodType<DeployOrder>;

const version = z.object({
  number: z.int(),
  current: z.boolean(),
  source: z.string(),
  directory: z.object({ template: z.string(), build: z.string().optional() }).optional(),
  command: z.array(z.string()),
  port: z.int(),
  cwd: z.string().optional(),
  user: z.string(),
  envNames: z.array(z.string()),
  policy: z.string(),
  cpus: z.number().optional(),
  memoryBytes: z.int().optional(),
  volumes: z.array(z.object({ name: z.string(), path: z.string(), readOnly: z.boolean().optional() })),
  network: z.object({ allowOut: z.array(z.string()).optional(), allowPublicTraffic: z.boolean().optional() }),
  health: z.object({ path: z.string().optional(), intervalMs: z.int(), startTimeoutMs: z.int() }),
  idleMs: z.int(),
  drainMs: z.int(),
  createdAt: time,
  createdBy: z.string(),
});

export const deploymentSchema = z.object({
  id: z.string(),
  name: z.string(),
  url: z.string().nullable(),
  label: z.string(),
  access: z.enum(['public', 'token', 'none']),
  state: z.enum(DEPLOYMENT_STATES),
  problem: z.string().optional(),
  version,
  sandbox: z.string().optional(),
  restarts: z.int(),
  createdAt: time,
}) satisfies z.ZodType<Deployment>;

export const detailsSchema = deploymentSchema.extend({
  versions: z.array(version),
}) satisfies z.ZodType<DeploymentDetails>;
