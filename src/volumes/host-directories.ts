import type { Config } from '../config/config.ts';

export interface HostDirectory {
  name: string;
  path: string;
  writable: boolean;
}

/** Those that the operator has declared for this project. To any other they do not exist. */
export function hostDirectoriesFor({ volumes }: Config, project: string): HostDirectory[] {
  return Object.entries(volumes.host)
    .filter(([, { projects }]) => projects.includes(project))
    .map(([name, { path, writable }]) => ({ name, path, writable }));
}
