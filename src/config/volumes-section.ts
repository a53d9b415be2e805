import { resolve } from 'node:path';
import { z } from 'zod';
import type { HostDirectories } from '../core/host-paths.ts';
import { formatBytes, GiB, MiB } from '../core/units.ts';
import { name, section, size, wholeNumber } from '../policy/schema.ts';
import { volumeAccess } from '../policy/volume-rules.ts';
import type { Surroundings } from './config-files.ts';

export const MIN_VOLUME_BYTES = 16 * MiB;
const DEFAULT_BYTES = 10 * GiB;
const DEFAULT_MAX_BYTES = 100 * GiB;
const MAX_HOST_DIRECTORIES = 64;

const PATH_ERROR = 'expected the absolute path of a directory';
const PROJECTS_ERROR = 'expected a list of the projects that may use it, such as [default]';

const volumeSize = size(MIN_VOLUME_BYTES, 8192 * GiB).optional();

const hostDirectory = section({
  path: z.string({ error: PATH_ERROR }).regex(/^\/[^\0\n]{0,1023}$/, { error: PATH_ERROR }),
  projects: z.array(name, { error: PROJECTS_ERROR }).min(1, { error: PROJECTS_ERROR }),
  access: volumeAccess,
}).transform(({ path, projects, access }) => ({ path: resolve(path), projects, writable: access === 'writable' }));

const hostDirectories = z
  .record(name, hostDirectory, {
    error: ({ code }) =>
      code === 'invalid_key'
        ? 'expected a name of letters, digits, "-" and "_"'
        : 'expected a mapping from names to directories, such as { models: { path: /srv/models, projects: [default] } }',
  })
  .refine((all) => Object.keys(all).length <= MAX_HOST_DIRECTORIES, {
    error: `expected at most ${MAX_HOST_DIRECTORIES} directories`,
  });

export const volumesSection = (_: Surroundings) =>
  section({
    size: volumeSize,
    maxSize: volumeSize,
    maxPerProject: wholeNumber(0, 100_000).default(100),
    host: hostDirectories.nullish(),
  }).transform(({ size, maxSize, maxPerProject, host }, context) => {
    const maxSizeBytes = maxSize ?? Math.max(DEFAULT_MAX_BYTES, size ?? 0);
    const sizeBytes = size ?? Math.min(DEFAULT_BYTES, maxSizeBytes);
    if (sizeBytes > maxSizeBytes) {
      const message = `expected at most maxSize, which is ${formatBytes(maxSizeBytes)}`;
      context.addIssue({ code: 'custom', path: ['size'], message });
    }
    return { sizeBytes, maxSizeBytes, maxPerProject, host: host ?? {} };
  });

export type VolumesSettings = z.output<ReturnType<typeof volumesSection>>;

/** What the jailer may bind, by name. */
export function hostDirectoriesOf({ host }: VolumesSettings): HostDirectories {
  return Object.fromEntries(Object.entries(host).map(([key, { path, writable }]) => [key, { path, writable }]));
}

/**
 * The settings after a reload. The jailer learns of host directories only when the server starts, so one that is new
 * or has moved stays as it was, and so does a read-only one that is to be writable. Narrowing needs nothing of the jailer.
 */
export function reloadedVolumes(old: VolumesSettings, given: VolumesSettings): VolumesSettings {
  const host = Object.entries(given.host).flatMap(([key, { path, projects, writable }]) => {
    const known = Object.hasOwn(old.host, key) ? old.host[key] : undefined;
    if (!known) return [];
    const kept = known.path === path ? projects : projects.filter((id) => known.projects.includes(id));
    return [[key, { path: known.path, projects: kept, writable: writable && known.writable }] as const];
  });
  return { ...given, host: Object.fromEntries(host) };
}
