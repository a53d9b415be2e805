import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { Store } from '../store/store.ts';
import { type Head, WRITER } from './chain.ts';
import { readAnchor } from './checkpoints.ts';
import type { HeadKeeper } from './head-file.ts';
import { outermostEntry } from './query.ts';

/** Finds the head that the next entry is to follow, and which of `keys` signed the head file. The first is the server's. */
export async function resumeChain(
  store: Store,
  keeper: HeadKeeper,
  log: Logger,
  keys: string[],
): Promise<{ head: Head; signedBy?: string }> {
  const saved = await keeper.read();
  // Whoever rebuilds the log can sign it with a key of their own, so only the operator can say that one was ours.
  if (saved && !keys.includes(saved.key)) {
    throw new StockadeError(
      'denied',
      `The audit log was signed with ${saved.key}, and this server's key is ${keys[0]}`,
      {
        hint:
          `If that was its key before, add to the config:  audit: { formerKeys: [${saved.key}] }  ` +
          `If not, the log is forged: keep a copy, and delete ${keeper.place} to go on.`,
      },
    );
  }
  const anchor = await readAnchor(store.db, keys);
  const { seq, hash } = (await outermostEntry(store, 'desc')) ?? anchor;
  let head = { seq, hash };
  // Going on from a log that was cut, rewritten or added to would hide that. These leave a break that never heals.
  if (saved && saved.seq >= seq) head = { seq: saved.seq, hash: saved.hash };
  else if (seq > 0) {
    const entries = store.db.selectFrom('audit_entries').select('hash').where('writer', '=', WRITER);
    const atSaved = saved && ((await entries.where('seq', '=', saved.seq).executeTakeFirst()) ?? anchor);
    if (!saved || saved.sealed || saved.hash !== atSaved?.hash) head = { seq: seq + 1, hash };
  }
  if (head.seq !== seq || head.hash !== hash)
    log('the audit log or its head file has been changed. Run "stockade audit verify"');
  return { head, signedBy: saved?.key };
}
