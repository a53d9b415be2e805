import { constants } from 'node:os';
import { ERROR_TABLE, type StockadeError } from '../core/errors.ts';
import type { SessionEnding } from '../core/session-shapes.ts';
import { formatDuration } from '../core/units.ts';
import type { CommandEnd } from '../sandboxes/commands.ts';
import { describeExit, lossOf } from '../sandboxes/kept-command.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { SessionRecord } from './session-record.ts';

const { SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGKILL, SIGSEGV, SIGTERM } = constants.signals;
/** What a shell around the agent exits with when the agent has crashed or been killed. */
const CRASH_STATUSES = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV].map((signal) => 128 + signal);
const OUR_FAILURE = ERROR_TABLE.internal.exit;

export function stopped(message: string): SessionEnding {
  return { reason: 'stopped', exitCode: 128 + SIGTERM, message };
}

export function timedOut({ timeoutMs = 0 }: SessionRecord): SessionEnding {
  const message = `The session reached its timeout of ${formatDuration(timeoutMs)}`;
  return { reason: 'timeout', exitCode: ERROR_TABLE.timeout.exit, message };
}

export function failed({ code, message }: StockadeError): SessionEnding {
  return { reason: 'failed', exitCode: ERROR_TABLE[code].exit, message: `The agent was not started: ${message}` };
}

export function frozenOut(why: string): SessionEnding {
  const message = `Its sandbox was frozen because ${why}, so only an admin can resume the session`;
  return { reason: 'frozen', exitCode: OUR_FAILURE, message };
}

export function died(message: string): SessionEnding {
  return { reason: 'died', exitCode: OUR_FAILURE, message };
}

/** An exit status is the agent's own verdict, and Ctrl-C at its terminal is the user's. All else is a death. */
export function ofExit(record: SessionRecord, end: CommandEnd): SessionEnding {
  if (end.timedOut) return timedOut(record);
  const { signal, code = OUR_FAILURE, limit } = end;
  const exitCode = signal ? 128 + signal : code;
  const isFailure = record.restartOnFailure && code !== 0;
  const isDeath = signal !== undefined || CRASH_STATUSES.includes(code) || limit?.includes('memory') || isFailure;
  const reason = isDeath && exitCode !== 128 + SIGINT ? 'died' : 'exited';
  return { reason, exitCode, message: `The agent ${describeExit({ ...end, code })}` };
}

/** Undefined while it still has the processes that it started with. */
export function ofLoss(sandbox: Sandbox): SessionEnding | undefined {
  const why = lossOf(sandbox);
  if (why === undefined) return undefined;
  // Whoever paused it did not want it to run.
  const wasPaused = sandbox.record.paused?.cause === 'request';
  return wasPaused ? stopped('Its sandbox was paused, and has no processes any more') : died(why);
}
