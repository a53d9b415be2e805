import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Store } from '../store/store.ts';
import type { SandboxLog } from './erasure.ts';
import { entriesOfType, parsePayload, queryAudit, readPage } from './query.ts';

/** The end of a sandbox, as the log has it. */
export interface Ended extends SandboxLog {
  seq: number;
  atMs: number;
  /** Unknown once its log is erased. */
  policy?: string;
  isErased: boolean;
}

const PAGE = 200;

/** The ends after a place, in order and a page at a time. */
export async function* endsAfter(store: Store, place: number, only: Partial<SandboxLog> = {}): AsyncGenerator<Ended[]> {
  let ends = entriesOfType(store, 'sandbox.end').orderBy('entry.seq').limit(PAGE);
  if (only.sandbox !== undefined) ends = ends.where('sandbox', '=', only.sandbox);
  for (let after: number | undefined = place; after !== undefined; await nextTurn()) {
    const rows = await readPage(ends.where('entry.seq', '>', after));
    after = rows.at(-1)?.seq as number | undefined;
    yield rows.flatMap(({ seq, at, project, sandbox, salt, payload }) => {
      if (!project || !sandbox || (only.project ?? project) !== project) return [];
      return { seq, atMs: at, project, sandbox, policy: parsePayload(payload).policy as string, isErased: salt === '' };
    });
  }
}

/** Undefined once the sandbox's first entry has been erased or pruned. */
export async function metadataOf(
  store: Store,
  { project, sandbox }: SandboxLog,
): Promise<Record<string, string> | undefined> {
  const [created] = await queryAudit(store, { project, sandbox, type: 'sandbox.create', limit: 1 });
  return created?.details.metadata as Record<string, string> | undefined;
}
