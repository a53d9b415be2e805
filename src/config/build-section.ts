import type { z } from 'zod';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const buildSection = (_: Surroundings) => section({});

export type BuildSettings = z.output<ReturnType<typeof buildSection>>;

/** The policies that the section names, each with its key, which must exist. */
export function policiesOfBuild(_settings: BuildSettings): [key: string, policy: string][] {
  return [];
}
