import { tolerating } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import { type Held, type Holdings, isStill } from './holdings.ts';
import { type Control, TIMED_OUT } from './seam.ts';

const INTERVAL_MS = 200;

/** Looks out for deadlines, idleness and floods. Gives the function that stops it. */
export function startPatrol(holdings: Holdings, control: Control, log: Logger): () => void {
  const expire = (held: Held): void => {
    const { id, epoch, pauseAtDeadline, disk } = held.spec;
    if (!pauseAtDeadline) holdings.end(held, TIMED_OUT);
    else
      holdings
        .setLife({ id, epoch, pauseAtDeadline, disk, deadlineMs: null, paused: true })
        .finally(() => control.expired({ id, epoch }))
        .catch((error) => log(`${id} was not paused at its deadline`, error));
  };
  const watch = ({ spec, slot: { channel }, idle }: Held, now: number): void => {
    const { id, epoch, policy } = spec;
    channel.checkForFlood();
    if (policy.idleMs === undefined || isStill(spec)) return;
    // The jailer may have taken its group away a moment ago.
    if (!tolerating(['ENOENT', 'ENODEV'], () => idle.isIdle(policy.idleMs as number, channel.usedAtMs, now))) return;
    control.idle({ id, epoch }).catch((error) => log(`${id} is idle, and was not paused`, error));
  };
  const timer = setInterval(() => {
    const now = Date.now();
    for (const held of holdings.all()) {
      if (now >= (held.spec.deadlineMs ?? Infinity)) expire(held);
      else watch(held, now);
    }
  }, INTERVAL_MS).unref();
  return () => clearInterval(timer);
}
