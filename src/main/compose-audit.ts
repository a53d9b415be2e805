import type { AuditServices } from '../api/admin/audit-routes.ts';
import { AuditLog } from '../audit/audit-log.ts';
import { verifyAudit } from '../audit/verify.ts';
import { statePaths } from '../config/data-dir.ts';
import type { LiveConfig } from '../config/live-config.ts';
import type { Logger } from '../core/logger.ts';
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

/** The log, and all that follows it. */
export async function composeAudit({ store, stateDir, log }: AuditParts): Promise<{
  audit: AuditLog;
  auditServices: AuditServices;
  close(): Promise<void>;
}> {
  const { auditHead } = statePaths(stateDir);
  const audit = await AuditLog.open(store, auditHead, log);
  return {
    audit,
    auditServices: { verify: (anchors) => verifyAudit(store, auditHead, [audit.head, ...anchors]) },
    close: () => audit.close(),
  };
}
