import { isDeepStrictEqual } from 'node:util';
import type { AuditServices } from '../api/admin/audit-routes.ts';
import type { BucketHead } from '../archive/bucket-head.ts';
import { Alerts } from '../audit/alerts.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { exportAudit } from '../audit/export.ts';
import { keepPruning } from '../audit/retention.ts';
import { AuditSearch } from '../audit/search.ts';
import type { KeySettings } from '../audit/signing-key.ts';
import { Sink } from '../audit/sink.ts';
import { verifyAudit } from '../audit/verify.ts';
import { Webhooks } from '../audit/webhooks.ts';
import { clusterFolder } from '../blobs/cluster-bucket.ts';
import type { Config } from '../config/config.ts';
import { statePaths } from '../config/data-dir.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import type { Poster } from '../core/post.ts';
import { posterFor } from '../gate/poster.ts';
import { requireClusterKey } from '../secrets/vault.ts';
import type { Store } from '../store/store.ts';

export interface AuditParts {
  config: LiveConfig;
  store: Store;
  stateDir: string;
  log: Logger;
  /** Stops a sandbox's processes and closes its connections. `why` completes "It was frozen because …". */
  freeze(sandbox: string, why: string): Promise<void>;
  /** The URL at which others reach this server. It is known once the server listens. */
  publicUrl(): string;
}

/** How long a stop waits for receivers. */
const GRACE_MS = 3000;

/** A cluster has no state directory for the head and the signing key. */
async function placeOf(
  { config, store, stateDir, log }: AuditParts,
  post: Poster,
): Promise<{ head: string | BucketHead; keysOf(config: Config): KeySettings }> {
  const { cluster } = config.current;
  if (!cluster) return { head: statePaths(stateDir).auditHead, keysOf: ({ audit }) => audit };
  const [{ BucketHead }, { clusterKeys }] = await Promise.all([
    import('../archive/bucket-head.ts'),
    import('../audit/cluster-keys.ts'),
  ]);
  await requireClusterKey(store, config.current.secrets);
  return { head: new BucketHead(clusterFolder(cluster, 'audit', post), store, log), keysOf: clusterKeys };
}

/** The log, and all that follows it. */
export async function composeAudit(parts: AuditParts): Promise<{
  audit: AuditLog;
  auditServices: AuditServices;
  close(): Promise<void>;
}> {
  const { config, store, log, freeze, publicUrl } = parts;
  const post = posterFor(() => config.current.gate);
  const { head, keysOf } = await placeOf(parts, post);
  const audit = await AuditLog.open(store, head, log, keysOf(config.current));
  const webhooks = new Webhooks({ audit, post, log, publicUrl });
  new Alerts({ audit, log, freeze, rules: () => config.current.alerts });
  let sink: Sink | undefined;
  const follow = async (next: Config): Promise<void> => {
    const { audit: settings, webhooks: receivers } = next;
    webhooks.configure(receivers);
    if (!isDeepStrictEqual(sink?.settings, settings.sink)) {
      const former = sink;
      sink = settings.sink && new Sink({ store, audit, post, log }, settings.sink);
      await former?.close(0);
    }
    await audit.useKey(keysOf(next));
  };
  await follow(config.current);
  config.onChange(follow);
  const closing = new AbortController();
  const pruning = keepPruning(store, audit.checkpoints, () => config.current.audit, log, closing.signal);
  const search = new AuditSearch(store, audit, log);
  return {
    audit,
    auditServices: {
      search: (filter, withinMs) => search.find(filter, withinMs),
      verify: (noted) => verifyAudit(store, audit, noted),
      export: (selection, write) => exportAudit(store, audit, selection, write),
      publicKey: () => audit.checkpoints.key.publicText,
    },
    async close() {
      closing.abort();
      await Promise.all([pruning, search.close(), audit.committed()]);
      await webhooks.close(GRACE_MS);
      await audit.close();
      if (typeof head !== 'string') await head.close();
      await sink?.close(GRACE_MS);
    },
  };
}
