import { createHash } from 'node:crypto';
import type { Store } from '../store/store.ts';
import type { AuditLog } from './audit-log.ts';
import { ErasureCheck, faultOf, type Head, shortfallOf, type WholeEntry } from './chain.ts';
import { type Checkpoint, signCheckpoint } from './checkpoint.ts';
import { type Selection, walkEntries } from './query.ts';

/** The payload comes last, as the very text that was hashed. */
function entryLine(entry: WholeEntry): string {
  const { writer, seq, at, type, project, sandbox, actor, payload_hash, hash, salt, erased_by, payload } = entry;
  const fields = JSON.stringify({
    writer,
    seq,
    at,
    type,
    project,
    sandbox,
    actor,
    payload_hash,
    hash,
    salt,
    erased_by,
  });
  return `${fields.slice(0, -1)},"payload":${payload}}\n`;
}

/** The entries after `from` and up to `to`, between two checkpoints. Both must be heads that the server can vouch for. */
export async function* signedLines(
  store: Store,
  audit: AuditLog,
  from: Head,
  to: Head,
  start: Pick<Checkpoint, 'filter' | 'continues'>,
): AsyncGenerator<string> {
  const { key } = audit.checkpoints;
  const erasures = new ErasureCheck();
  const digest = createHash('sha256');
  const digested = (text: string): string => {
    digest.update(text);
    return text;
  };
  yield digested(`${signCheckpoint(key, 'start', from, start)}\n`);
  let head = from;
  let problem: string | undefined;
  for await (const rows of walkEntries(store, audit, from.seq, to.seq, start.filter)) {
    // Whoever gets only some of the entries cannot follow the chain, so it is followed for them.
    for (const row of start.filter ? rows : []) {
      problem ??= faultOf(head, row, [to], erasures);
      head = row;
    }
    yield digested(rows.map((row) => (row.selected ? entryLine(row) : '')).join(''));
  }
  if (start.filter) problem ??= shortfallOf(head, [to]);
  yield `${signCheckpoint(key, 'end', to, { digest: digest.digest('hex'), problem })}\n`;
}

/** Writes what the log holds now, as JSON Lines that the public key alone verifies. */
export function exportAudit(
  store: Store,
  audit: AuditLog,
  selection: Selection,
  write: (text: string) => Promise<void>,
): Promise<void> {
  const { checkpoints } = audit;
  return checkpoints.reading(async (anchor) => {
    const mark = selection.fromMs === undefined ? undefined : await checkpoints.markBefore(selection.fromMs);
    const from = mark && mark.seq > anchor.seq ? mark : anchor;
    const filter = Object.values(selection).some((value) => value !== undefined) ? selection : undefined;
    for await (const text of signedLines(store, audit, from, await audit.durableHead(), { filter })) await write(text);
  });
}
