import { readdirSync, readFileSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { type ProcessStat, statProcess } from '../core/process-identity.ts';

/**
 * A command's descendants may leave its session and lose their parents. What they cannot shed is a hard resource
 * limit, so each command gets its own value of RLIMIT_LOCKS, which Linux stores and inherits but does not enforce.
 */
export const FIRST_MARK = 2 ** 48;

const MAX_ROUNDS = 100;

function markOf(pid: number): number {
  const limits = tolerating(['ENOENT', 'ESRCH'], () => readFileSync(`/proc/${pid}/limits`, 'latin1'));
  return Number(/^Max file locks +\S+ +(\d+)/m.exec(limits ?? '')?.[1]);
}

function* members(mark: number, known?: Set<number>): Generator<ProcessStat & { pid: number }> {
  for (const pid of readdirSync('/proc').map(Number)) {
    const stat = pid > 1 && !known?.has(pid) && markOf(pid) === mark ? statProcess(pid) : undefined;
    if (stat) yield { pid, ...stat };
  }
}

function send(pid: number, signal: NodeJS.Signals): void {
  tolerating(['ESRCH', 'EPERM'], () => process.kill(pid, signal));
}

/** Signals all that a command started, and says whether any of it was alive. */
export function signalTree(mark: number, signal: NodeJS.Signals, leader: number | undefined): boolean {
  if (signal !== 'SIGKILL') {
    const alive = [...members(mark)].filter(({ zombie }) => !zombie);
    for (const { pid } of alive) send(pid, signal);
    return alive.length > 0;
  }
  // Killing frees pids for the survivors to fork into. So all are stopped first, a whole group at a time where possible.
  const stopped = new Set<number>();
  const stop = (target: number): void => {
    if (!stopped.has(target)) send(target, 'SIGSTOP');
    stopped.add(target);
  };
  if (leader) stop(-leader);
  let anyAlive = false;
  for (let round = 0, before = -1; round < MAX_ROUNDS && stopped.size > before; round++) {
    before = stopped.size;
    for (const { pid, session, zombie } of members(mark, stopped)) {
      // The session is the command's own, or one that a descendant made.
      if (session > 1) stop(-session);
      stop(pid);
      anyAlive ||= !zombie;
    }
  }
  for (const target of stopped) send(target, 'SIGKILL');
  return anyAlive;
}
