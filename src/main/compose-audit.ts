import { isDeepStrictEqual } from 'node:util';
import type { AuditServices } from '../api/admin/audit-routes.ts';
import { Alerts } from '../audit/alerts.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { exportAudit } from '../audit/export.ts';
import { keepPruning } from '../audit/retention.ts';
import { AuditSearch } from '../audit/search.ts';
import { Sink } from '../audit/sink.ts';
import { verifyAudit } from '../audit/verify.ts';
import { Webhooks } from '../audit/webhooks.ts';
import type { Config } from '../config/config.ts';
import { statePaths } from '../config/data-dir.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
import { posterFor } from '../gate/poster.ts';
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

/** The log, and all that follows it. */
export async function composeAudit({ config, store, stateDir, log, freeze, publicUrl }: AuditParts): Promise<{
  audit: AuditLog;
  auditServices: AuditServices;
  close(): Promise<void>;
}> {
  const audit = await AuditLog.open(store, statePaths(stateDir).auditHead, log, config.current.audit);
  const post = posterFor(() => config.current.gate);
  const webhooks = new Webhooks({ audit, post, log, publicUrl });
  new Alerts({ audit, log, freeze, rules: () => config.current.alerts });
  let sink: Sink | undefined;
  const follow = async ({ audit: settings, webhooks: receivers }: Config): Promise<void> => {
    webhooks.configure(receivers);
    if (!isDeepStrictEqual(sink?.settings, settings.sink)) {
      const former = sink;
      sink = settings.sink && new Sink({ store, audit, post, log }, settings.sink);
      await former?.close(0);
    }
    await audit.useKey(settings);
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
      await sink?.close(GRACE_MS);
    },
  };
}
