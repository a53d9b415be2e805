import { z } from 'zod';
import { duration, section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

const DAY_MS = 86_400_000;
const DEFAULT_UNUSED_MS = 14 * DAY_MS;

/** Null for never. */
const unusedFor = z
  .preprocess(
    (input) => (String(input).toLowerCase() === 'never' ? null : (input ?? undefined)),
    duration(1000, 3650 * DAY_MS)
      .nullable()
      .optional(),
  )
  .optional()
  .transform((ms) => (ms === null ? undefined : (ms ?? DEFAULT_UNUSED_MS)));

/** How long what can be made again is kept unused. Unset: for good. */
export const storageSection = (_: Surroundings) =>
  section({ caches: unusedFor, unnamedTemplates: unusedFor }).transform(({ caches, unnamedTemplates }) => ({
    cachesMs: caches,
    unnamedTemplatesMs: unnamedTemplates,
  }));

export type StorageSettings = z.output<ReturnType<typeof storageSection>>;
