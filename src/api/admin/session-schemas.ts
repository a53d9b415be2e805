import { z } from 'zod';
import {
  END_REASONS,
  type ResumeRequest,
  SESSION_STATES,
  type Session,
  type SessionRequest,
} from '../../core/session-shapes.ts';
import { commandWords, cString } from '../../sandboxes/create-request.ts';
import { userName } from '../envd/envd.ts';
import { time } from './route.ts';
import { sandboxFields } from './sandbox-routes.ts';

/** A timer holds no more than 2^31 milliseconds. */
const MAX_TIMEOUT_MS = 24 * 86_400_000;

const budget = z.strictObject({ usd: z.number().min(0).max(1e9).optional(), tokens: z.int().min(0).optional() });
const dimension = z.int().min(0).max(65_535);
export const terminalSize = z.strictObject({ cols: dimension, rows: dimension });

const startFields = {
  command: commandWords.optional(),
  budget: budget.optional(),
  providerKeys: z
    .record(z.string().max(64), z.string().regex(/^[!-~]{1,4096}$/, { error: 'expected a key, on one line' }))
    .optional(),
  timeoutMs: z.int().positive().max(MAX_TIMEOUT_MS, { error: 'a timeout may be 24 days at most' }).optional(),
  stdin: z.boolean().optional(),
};

export const resumeRequest = z.strictObject(startFields) satisfies z.ZodType<ResumeRequest>;

export const sessionRequest = z.strictObject({
  ...sandboxFields,
  ...startFields,
  resume: commandWords.optional(),
  user: userName.min(1).optional(),
  workdir: cString.min(1).max(4096).optional(),
  tty: terminalSize.optional(),
  restarts: z.int().min(0).optional(),
  restartOnFailure: z.boolean().optional(),
  start: z.boolean().optional(),
}) satisfies z.ZodType<SessionRequest>;

export const sessionSchema: z.ZodType<Session> = z.object({
  id: z.string(),
  state: z.enum(SESSION_STATES),
  sandbox: z.string().optional(),
  command: z.array(z.string()),
  template: z.string(),
  policy: z.string(),
  user: z.string(),
  workdir: z.string().optional(),
  tty: z.boolean(),
  metadata: z.record(z.string(), z.string()),
  budget: budget.optional(),
  spent: z.object({ usd: z.number(), tokens: z.int(), calls: z.int() }),
  restarts: z.int(),
  maxRestarts: z.int(),
  createdAt: time,
  logEnd: z.int(),
  ending: z.object({ reason: z.enum(END_REASONS), exitCode: z.int(), message: z.string(), at: time }).optional(),
});
