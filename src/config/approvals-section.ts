import type { z } from 'zod';
import { duration, section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

const DEFAULT_TIMEOUT_MS = 5 * 60_000;

export const approvalsSection = (_surroundings: Surroundings) =>
  section({ timeout: duration(1000, 86_400_000).optional() }).transform(({ timeout }) => ({
    timeoutMs: timeout ?? DEFAULT_TIMEOUT_MS,
  }));

export type ApprovalsSettings = z.output<ReturnType<typeof approvalsSection>>;
