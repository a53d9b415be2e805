import { constants } from 'node:os';
import { libc, prctl } from '../core/libc.ffi.ts';

const PR_SET_DUMPABLE = 4;
const SIG_IGN = 1;
const LAST_STANDARD_SIGNAL = 31;

/** Makes Node fit to be PID 1 among hostile neighbours. This is robustness: nothing outside depends on it. */
export function becomeInit(): void {
  process.title = 'stockade-agent';
  // Nobody inside can now trace the agent, or reach its descriptors through /proc.
  prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
  // PID 1 gets only the signals that it handles, and Node handles several: SIGUSR1 would open its debugger.
  const signal = libc.func('void* signal(int, long)');
  for (let number = 1; number <= LAST_STANDARD_SIGNAL; number++) {
    if (number !== constants.signals.SIGCHLD) signal(number, SIG_IGN);
  }
  process.umask(0o022);
}
