import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Store } from '../store/store.ts';
import { EMPTY_CHAIN, type Head, hashEntry, hashPayload } from './chain.ts';
import { readSavedHead } from './head-file.ts';
import { readPage, selectEntries } from './query.ts';

export interface Verification {
  ok: boolean;
  entries: number;
  /** The last entry that holds. */
  head: Head;
  problem?: string;
}

const PAGE = 500;

/** Walks the whole chain. It must pass through the saved head, and through each of `anchors`. */
export async function verifyAudit(store: Store, headPath: string, anchors: Head[]): Promise<Verification> {
  const saved = readSavedHead(headPath);
  const expected = saved ? [saved, ...anchors] : anchors;
  let head = EMPTY_CHAIN;
  const broken = (problem: string): Verification => ({ ok: false, entries: head.seq, head, problem });
  for (let first = true; ; first = false, await nextTurn()) {
    const page = first ? selectEntries(store) : selectEntries(store).where('entry.seq', '>', head.seq);
    const rows = await readPage(page.orderBy('entry.seq').limit(PAGE));
    for (const row of rows) {
      const { seq, hash, salt, payload } = row;
      if (seq !== head.seq + 1) return broken(`Entry ${head.seq + 1} is missing: the next one is ${seq}`);
      if (hash !== hashEntry(head.hash, row)) return broken(`Entry ${seq} has been changed`);
      if (salt === null || payload === null) return broken(`The payload of entry ${seq} is missing`);
      if (hashPayload(salt, payload) !== row.payload_hash)
        return broken(`The payload of entry ${seq} has been changed`);
      if (expected.some((anchor) => anchor.seq === seq && anchor.hash !== hash)) {
        return broken(`Entry ${seq} is not the one that was noted: the log has been rewritten`);
      }
      head = { seq, hash };
    }
    if (rows.length === 0) break;
  }
  const reached = Math.max(0, ...expected.map(({ seq }) => seq));
  if (reached > head.seq)
    return broken(`The log ends at entry ${head.seq}, but had reached ${reached}: its end has been cut off`);
  if (!saved) return broken('The head file is missing or damaged, so a cut at the end cannot be ruled out');
  return { ok: true, entries: head.seq, head };
}
