import type { Store } from '../store/store.ts';
import type { AuditLog } from './audit-log.ts';
import {
  conflictOf,
  ErasureCheck,
  faultOf,
  type Head,
  requireCheckable,
  shortfallOf,
  type Verification,
} from './chain.ts';
import { outermostEntry, walkEntries } from './query.ts';

/** Walks the whole chain from its anchor. It must pass through the signed head, and through each of `noted`. */
export function verifyAudit(store: Store, audit: AuditLog, noted: Head[]): Promise<Verification> {
  const { checkpoints } = audit;
  return checkpoints.reading(async (anchor) => {
    requireCheckable(anchor, noted);
    const saved = await checkpoints.keeper.read();
    const isSigned = saved?.key === checkpoints.key.publicText;
    const expected = [audit.head, ...(isSigned ? [saved] : []), ...noted];
    const erasures = new ErasureCheck();
    let head = anchor;
    const result = (problem?: string): Verification => ({
      ok: !problem,
      entries: head.seq - anchor.seq,
      erased: erasures.erased,
      after: anchor.seq,
      head,
      problem,
    });
    const first = await outermostEntry(store, 'asc');
    if (first && first.seq <= anchor.seq) return result(`Entry ${first.seq} has been put before the log's beginning`);
    const last = await outermostEntry(store, 'desc');
    for await (const rows of walkEntries(store, audit, anchor.seq, last?.seq ?? 0)) {
      for (const row of rows) {
        const fault = faultOf(head, row, expected, erasures);
        if (fault) return result(fault);
        head = { seq: row.seq, hash: row.hash };
      }
    }
    if (head.seq > audit.head.seq) return result(`Entry ${audit.head.seq + 1} was not written by this server`);
    const unsigned = 'The head file is missing or damaged, so a cut at the end cannot be ruled out';
    return result(conflictOf(anchor, expected) ?? shortfallOf(head, expected) ?? (isSigned ? undefined : unsigned));
  });
}
