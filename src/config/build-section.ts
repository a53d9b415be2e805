import type { z } from 'zod';
import { GiB, KiB, MiB } from '../core/units.ts';
import { duration, name, section, size, wholeNumber } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const buildSection = (_: Surroundings) =>
  section({
    policy: name.default('build'),
    concurrent: wholeNumber(1, 1024).default(8),
    perProject: wholeNumber(1, 1024).default(4),
    timeout: duration(1000, 7 * 86_400_000).optional(),
    maxLog: size(16 * KiB, 64 * MiB).optional(),
    maxUpload: size(KiB, 8192 * GiB).optional(),
  }).transform(({ timeout, maxLog, maxUpload, ...rest }) => ({
    ...rest,
    timeoutMs: timeout ?? 3_600_000,
    maxLogBytes: maxLog ?? 2 * MiB,
    maxUploadBytes: maxUpload ?? 4 * GiB,
  }));

export type BuildSettings = z.output<ReturnType<typeof buildSection>>;

/** The policies that the section names, each with its key, which must exist. */
export function policiesOfBuild({ policy }: BuildSettings): [key: string, policy: string][] {
  return [['policy', policy]];
}
