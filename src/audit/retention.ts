import type { Logger } from '../core/logger.ts';
import type { Store } from '../store/store.ts';
import { WRITER } from './chain.ts';
import type { Checkpoints } from './checkpoints.ts';
import { pause } from './pause.ts';
import { cursorOf, type SinkSettings } from './sink.ts';

export interface RetentionSettings {
  /** Unset: all is kept. */
  retentionMs?: number;
  sink?: SinkSettings;
}

/** The first entry of any sandbox that is still running. */
async function firstLiveEntry({ db }: Store): Promise<number | null | undefined> {
  const firstOfEach = db.selectFrom('sandboxes').select((outer) =>
    outer
      .selectFrom('audit_entries')
      .select(({ fn }) => fn.min('seq').as('seq'))
      .whereRef('sandbox', '=', 'sandboxes.id')
      .where('writer', '=', WRITER)
      .as('seq'),
  );
  const first = db.selectFrom(firstOfEach.as('live')).select(({ fn }) => fn.min('seq').as('seq'));
  return (await first.executeTakeFirst())?.seq;
}

/**
 * Prunes up to the next mark, if that is due, and says whether it did. Age is read from the mark's signed time, since
 * whoever could backdate an entry could otherwise have the server remove it.
 */
export async function pruneStep(
  store: Store,
  checkpoints: Checkpoints,
  { retentionMs, sink }: RetentionSettings,
): Promise<boolean> {
  if (retentionMs === undefined) return false;
  const mark = await checkpoints.markAfter((await checkpoints.anchor()).seq);
  if (!mark || mark.at > Date.now() - retentionMs) return false;
  if (sink && mark.seq > ((await cursorOf(store, sink))?.seq ?? 0)) return false;
  if (mark.seq >= ((await firstLiveEntry(store)) ?? Infinity)) return false;
  return checkpoints.pruneTo(mark);
}

const BETWEEN_STEPS_MS = 20;
const BETWEEN_LOOKS_MS = 5000;

/** Prunes until `signal`, leaving most of the time to requests. */
export async function keepPruning(
  store: Store,
  checkpoints: Checkpoints,
  settings: () => RetentionSettings,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    const pruned = await pruneStep(store, checkpoints, settings()).catch((error) =>
      log('the audit log cannot be pruned', error),
    );
    await pause(pruned ? BETWEEN_STEPS_MS : BETWEEN_LOOKS_MS, signal);
  }
}
