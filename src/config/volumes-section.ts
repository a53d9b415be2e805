import type { z } from 'zod';
import type { HostDirectories } from '../core/host-paths.ts';
import { section } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

export const volumesSection = (_: Surroundings) => section({});

export type VolumesSettings = z.output<ReturnType<typeof volumesSection>>;

/** What the jailer may bind, by name. */
export function hostDirectoriesOf(_settings: VolumesSettings): HostDirectories {
  return {};
}
