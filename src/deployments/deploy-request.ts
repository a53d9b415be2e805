import { z } from 'zod';
import type { DeployRequest } from '../core/deployment-shapes.ts';
import { commandWords, cString, environment, sizeFields, wantedMounts } from '../sandboxes/create-request.ts';
import { destinations } from '../sandboxes/network-request.ts';

const HOUR_MS = 3_600_000;
const MIN_PERIOD_MS = 100;

const period = (maxMs: number) => z.int().min(MIN_PERIOD_MS).max(maxMs);

const health = z.strictObject({
  path: z
    .string()
    .regex(/^\/[!-~]{0,1023}$/, { error: 'expected a path such as /health, with no spaces' })
    .nullable()
    .optional(),
  intervalMs: period(HOUR_MS).optional(),
  startTimeoutMs: period(HOUR_MS).optional(),
});

const variables = z.record(z.string(), z.string().nullable()).superRefine((given, context) => {
  const { error } = environment.safeParse(Object.fromEntries(Object.entries(given).map(([k, v]) => [k, v ?? ''])));
  for (const { message, path } of error?.issues ?? []) context.addIssue({ code: 'custom', message, path });
});

export const deployRequest = z.strictObject({
  name: z.string().max(200),
  sandbox: z.string().max(64).optional(),
  template: z.string().min(1).max(300).optional(),
  command: commandWords.optional(),
  port: z.int().min(1).max(65_535).optional(),
  cwd: cString.min(1).max(4096).optional(),
  user: cString.min(1).max(256).optional(),
  env: variables.optional(),
  policy: z.string().max(128).optional(),
  ...sizeFields,
  volumes: wantedMounts.optional(),
  network: z.strictObject({ allowOut: destinations.optional(), allowPublicTraffic: z.boolean().optional() }).optional(),
  health: health.optional(),
  idleMs: z.union([z.literal(0), period(24 * 24 * HOUR_MS)]).optional(),
  drainMs: z.int().min(0).max(HOUR_MS).optional(),
}) satisfies z.ZodType<DeployRequest>;
