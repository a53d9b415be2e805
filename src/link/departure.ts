/** What decides whether a worker that was told to stop may exit. */
export interface Standing {
  sandboxes: number;
  /** 0 while it has a leader. */
  leaderlessMs: number;
  isReleased: boolean;
  /** Since the leader last asked for anything that matters. 0 while a call is open. */
  quietMs: number;
}

/** A take-over is shorter than either. */
const LEADERLESS_MS = { empty: 10_000, holding: 60_000 };
/** An empty worker may still have the only copy of a paused sandbox's files, which the leader is about to fetch. */
const QUIET_MS = 30_000;

/** Completes "It exits because …". Unset while it is to stay. */
export function reasonToExit({ sandboxes, leaderlessMs, isReleased, quietMs }: Standing): string | undefined {
  if (sandboxes === 0 && isReleased && quietMs > 0) return 'it has been drained';
  if (leaderlessMs > LEADERLESS_MS[sandboxes === 0 ? 'empty' : 'holding']) return 'there is no leader to drain it';
  if (sandboxes === 0 && quietMs > QUIET_MS) return 'it is empty, and the leader has asked nothing more of it';
  return undefined;
}
