import { ALL_POLICIES } from '../access/caller.ts';
import type { Config } from '../config/config.ts';
import type { Store } from '../store/store.ts';
import { readRows } from './backup-contents.ts';
import type { Restored } from './restore-target.ts';

export interface Imported extends Restored {
  /** Those that the imported rows name, and the cluster's config does not. */
  missingPolicies: string[];
  /** The buckets that hold sessions' objects. A backup has only those of the embedded store. */
  objectsIn: string[];
  /** The audit entry that records the import. */
  entry: number;
}

/** What the rows need of the config, which an import does not bring. */
export async function needsOf(source: Store, config: Config): Promise<Pick<Imported, 'missingPolicies' | 'objectsIn'>> {
  const { db } = source;
  const { sandboxes, sessions, deployments } = await readRows(source);
  const keys = await db.selectFrom('keys').select('policies').where('revoked_at', 'is', null).execute();
  const projects = await db.selectFrom('projects').select('default_policy').execute();
  const named = new Set<string>([
    ...sandboxes.map(({ policy }) => policy.name),
    ...sessions.map(({ policy }) => policy),
    ...deployments.flatMap(({ versions }) => versions.map(({ policy }) => policy)),
    ...keys.flatMap(({ policies }) => JSON.parse(policies)),
    ...projects.flatMap(({ default_policy }) => default_policy ?? []),
  ]);
  for (const name of [ALL_POLICIES, ...config.policies.map(({ name }) => name)]) named.delete(name);
  const places = await db.selectFrom('objects').select('place').distinct().execute();
  return { missingPolicies: [...named].sort(), objectsIn: places.flatMap(({ place }) => place ?? []) };
}
