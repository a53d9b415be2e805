import { readdirSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { type ProcessStat, statProcess } from '../core/process-identity.ts';
import type { Marks } from './platform.ts';

export const FIRST_MARK = 2 ** 48;

const MAX_ROUNDS = 100;

export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  tolerating(['ESRCH', 'EPERM'], () => process.kill(pid, signal));
}

/** All that one command has started. */
export class ProcessTree {
  readonly #marks: Marks;
  readonly #own: Set<number>;

  constructor(marks: Marks, mark: number) {
    this.#marks = marks;
    this.#own = new Set([mark]);
  }

  has(mark: number): boolean {
    return this.#own.has(mark);
  }

  adopt(other: ProcessTree): void {
    for (const mark of other.#own) this.#own.add(mark);
  }

  /** Says whether any of it was alive. */
  signal(signal: NodeJS.Signals, leader?: number): boolean {
    if (signal !== 'SIGKILL') {
      const alive = [...this.#members()].filter(({ zombie }) => !zombie);
      for (const { pid } of alive) sendSignal(pid, signal);
      return alive.length > 0;
    }
    // Killing frees pids for the survivors to fork into. So all are stopped first, a whole group at a time where possible.
    const stopped = new Set<number>();
    const stop = (target: number): void => {
      if (!stopped.has(target)) sendSignal(target, 'SIGSTOP');
      stopped.add(target);
    };
    if (leader) stop(-leader);
    let anyAlive = false;
    for (let round = 0, before = -1; round < MAX_ROUNDS && stopped.size > before; round++) {
      before = stopped.size;
      for (const { pid, session, zombie } of this.#members(stopped)) {
        // The session is the command's own, or one that a descendant made.
        if (session > 1) stop(-session);
        stop(pid);
        anyAlive ||= !zombie;
      }
    }
    for (const target of stopped) sendSignal(target, 'SIGKILL');
    return anyAlive;
  }

  *#members(known?: Set<number>): Generator<ProcessStat & { pid: number }> {
    for (const pid of readdirSync('/proc').map(Number)) {
      const stat = pid > 1 && !known?.has(pid) && this.#own.has(this.#marks.of(pid)) ? statProcess(pid) : undefined;
      if (stat) yield { pid, ...stat };
    }
  }
}
