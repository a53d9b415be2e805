import type { KeyRequest } from '../access/keys.ts';
import type { ProjectSettings } from '../access/projects.ts';
import type { KeyJson, ProjectJson } from '../api/admin/access-routes.ts';
import { ADMIN, type ApiClient } from './api-client.ts';

export const keysOn = (api: ApiClient) => ({
  list: (): Promise<KeyJson[]> => api.call('GET', `${ADMIN}/keys`),
  /** The reply's `key` is never shown again. */
  create: (json: Partial<KeyRequest> = {}): Promise<KeyJson & { key: string }> =>
    api.call('POST', `${ADMIN}/keys`, { json }),
  revoke: (id: string): Promise<KeyJson> => api.call('DELETE', `${ADMIN}/keys/${encodeURIComponent(id)}`),
});

export const projectsOn = (api: ApiClient) => ({
  list: (): Promise<ProjectJson[]> => api.call('GET', `${ADMIN}/projects`),
  /** Makes it if it is new. Null takes a setting away, and what is left out stays as it is. */
  set: (id: string, json: Partial<ProjectSettings> = {}): Promise<ProjectJson> =>
    api.call('PUT', `${ADMIN}/projects/${encodeURIComponent(id)}`, { json }),
});
