import { AuditLog } from '../audit/audit-log.ts';
import type { EventType } from '../audit/event.ts';
import { readHeadFile } from '../audit/head-file.ts';
import { queryAudit } from '../audit/query.ts';
import type { KeySettings } from '../audit/signing-key.ts';
import type { Logger } from '../core/logger.ts';
import type { Store } from '../store/store.ts';

const PAGE = 500;

/** A backup holds no signing key. It is authenticated, though, so the key that signed its head is known to have been ours. */
export function openBackedUpLog(store: Store, headPath: string, log: Logger, keys: KeySettings): Promise<AuditLog> {
  const formerKeys = [readHeadFile(headPath)?.key ?? []].flat();
  return AuditLog.open(store, headPath, log, { signingKey: keys.signingKey, formerKeys });
}

/**
 * There is one chain, and it is the imported one. The cluster's own entries past `after` are written again at its end,
 * so that an import erases nothing. Gives the last of them.
 */
export async function carryEntries(from: Store, to: AuditLog, after: number): Promise<number> {
  const page = await queryAudit(from, { after, limit: PAGE });
  await Promise.all(
    page.map(({ id, atMs, hash, type, project, sandbox, actor, message, details }) =>
      to.record({
        ...{ type: type as EventType, message },
        ...{ project: project ?? undefined, sandbox: sandbox ?? undefined, actor: actor ?? undefined },
        details: { ...details, beforeImport: { id, at: new Date(atMs).toISOString(), hash } },
      }),
    ),
  );
  const last = page.at(-1);
  return last ? carryEntries(from, to, last.id) : after;
}
