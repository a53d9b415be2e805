import type { Caller } from '../access/caller.ts';
import { tierRequiredBy } from '../access/minimum-tier.ts';
import type { Projects } from '../access/projects.ts';
import type { Storage } from '../catalogue/storage.ts';
import { isAtLeast } from '../core/tiers.ts';
import { DEFAULT_POLICY, NO_GRANTS, type Policy } from '../policy/policy.ts';
import { newIdentity } from '../sandboxes/creation.ts';
import { type Draft, KILL_ON_TIMEOUT, type Sandbox } from '../sandboxes/sandbox.ts';
import { ERRAND_POLICY, type Sandboxes } from '../sandboxes/sandboxes.ts';
import { type SessionRecord, storedForSession } from './session-record.ts';

const LIFETIME_MS = 3_600_000;

/**
 * A held sandbox on a copy of a session's files. What runs in it may be the agent's doing, such as a git hook, so it has
 * no grant, no token, no volume and none of the session's variables, and nothing that it writes is kept. Its tier is no
 * weaker than the session's.
 */
export async function openInspection(
  { projects, storage, sandboxes }: { projects: Projects; storage: Storage; sandboxes: Sandboxes },
  caller: Caller,
  record: SessionRecord,
  signal: AbortSignal,
): Promise<Sandbox> {
  const { id, project, template, alias, version, environment, disk, user, workdir, filesystem } = record;
  const limits = { ...record.limits, lifetimeMs: LIFETIME_MS };
  const { minimum } = tierRequiredBy({ project: projects.get(project), key: caller });
  const tier = record.tier && isAtLeast(record.tier, minimum) ? record.tier : minimum;
  const own = { name: ERRAND_POLICY, tier, limits, filesystem };
  const policy: Policy = { ...DEFAULT_POLICY, ...NO_GRANTS, ...own, previews: 'none' };
  const layer = storage.newId();
  const release = storage.hold([...storedForSession(record), layer]);
  try {
    if (disk) await (await storage.capture({ stored: disk }, layer)).release();
    const image = { ...environment.image, layers: [...environment.image.layers, ...(disk ? [layer] : [])] };
    const draft: Draft = {
      ...newIdentity(),
      ...{ project, template, alias, version, policy, limits },
      ...{ env: {}, network: {}, tokens: {}, volumes: [], metadata: {}, lifecycle: KILL_ON_TIMEOUT, held: true },
      environment: { image, user, workdir, env: environment.env, origins: environment.origins },
      owner: { id: caller.id, role: caller.role },
    };
    return await sandboxes.launch(draft, caller.id, { timeoutMs: LIFETIME_MS, signal }, { inspects: id });
  } finally {
    await release();
  }
}
