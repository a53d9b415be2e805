import type { Question } from '../policy/explain.ts';
import type { Decision } from '../policy/policy.ts';
import { ADMIN, type ApiClient } from './api-client.ts';

export const policiesOn = (api: ApiClient) => ({
  /** Decides on a URL or a host, under a policy (default: the key's) or as a running sandbox. Nothing is dialled. */
  explain: (json: Question & { policy?: string; sandbox?: string }): Promise<Decision> =>
    api.call('POST', `${ADMIN}/policy/explain`, { json }),
  /** Drafts rules from what a sandbox reached or was denied, or a project in the last `withinMs` (default: a week). */
  suggest: (
    query: { sandbox?: string; project?: string; withinMs?: number } = {},
  ): Promise<{ yaml: string; empty: boolean }> => api.call('GET', `${ADMIN}/policy/suggestion`, { query }),
});
