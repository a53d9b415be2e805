import { setTimeout as sleep } from 'node:timers/promises';
import type { Requests } from '../channel/protocol.ts';
import { type ErrorCode, StockadeError } from '../core/errors.ts';
import type { BytesKind } from '../core/frames.ts';
import { formatBytes } from '../core/units.ts';
import type { Watched } from '../core/watched.ts';
import type { CommandEnd, Commands, FollowedCommand } from './commands.ts';
import type { Guests, Visit } from './guests.ts';
import type { OutputLog } from './output-log.ts';
import { firstEpochOf, hasProcesses, type Sandbox } from './sandbox.ts';

const PASSING: ErrorCode[] = ['sandbox_gone', 'timeout', 'unavailable', 'exhausted', 'internal'];
const RETRY_MS = 250;
const MAX_RETRIES = 20;
const FIRST_BACK_OFF_MS = 250;
const MAX_BACK_OFF_MS = 30_000;

/** Whoever keeps one command running in a sandbox, and its output in a log, from one server to the next. */
export interface Keeper {
  visit: Visit;
  tag: string;
  log: OutputLog;
  /** It changes when the sandbox or the log does. */
  changes: Watched;
  /** While it is, the sandbox is left alone. */
  isStill(): boolean;
  /** How much of the command's output it has. */
  taken(): number;
  /** With `kept` and the tag. */
  start(): Promise<FollowedCommand>;
  onFound?(command: FollowedCommand): Promise<void>;
  onOutput(kind: BytesKind, bytes: Buffer, taken: number): void;
}

export type KeptEnd =
  | { kind: 'exit'; end: CommandEnd }
  | { kind: 'lost'; why: string }
  | { kind: 'refused' | 'unreachable'; error: StockadeError };

/** Finds or starts the command, and follows it to its end. It throws only when the visit's signal has fired. */
export async function followKept(commands: Commands, keeper: Keeper): Promise<KeptEnd> {
  const { sandbox, signal } = keeper.visit;
  for (let retries = 0; ; retries++) {
    if (keeper.isStill()) retries = 0;
    await keeper.changes.until(() => !keeper.isStill() || lossOf(sandbox), signal);
    const why = lossOf(sandbox);
    if (why) return { kind: 'lost', why };
    try {
      return { kind: 'exit', end: await follow(keeper, (await find(commands, keeper)) ?? (await keeper.start())) };
    } catch (cause) {
      signal.throwIfAborted();
      if (keeper.isStill() || lossOf(sandbox)) continue;
      const error = StockadeError.from(cause);
      if (!PASSING.includes(error.code)) return { kind: 'refused', error };
      if (retries >= MAX_RETRIES) return { kind: 'unreachable', error };
      await sleep(RETRY_MS, undefined, { signal });
    }
  }
}

/** The guest never forgets the command, so one that it does not know has not been started, whatever a crash cut short. */
function find(commands: Commands, keeper: Keeper): Promise<FollowedCommand | undefined> {
  return commands
    .attach({ ...keeper.visit, actor: undefined }, { tag: keeper.tag }, keeper.taken())
    .catch((error: StockadeError) => (error.code === 'not_found' ? undefined : Promise.reject(error)));
}

async function follow(keeper: Keeper, command: FollowedCommand): Promise<CommandEnd> {
  const { log, changes, visit } = keeper;
  let taken = command.offset ?? 0;
  const missed = taken - keeper.taken();
  if (missed > 0) log.notice({ type: 'dropped', message: `${formatBytes(missed)} of output was lost` });
  await keeper.onFound?.(command);
  for (let next = await command.next(); ; next = await command.next()) {
    if (next.kind === 'end') return next.end;
    taken += next.bytes.length;
    keeper.onOutput(next.kind, next.bytes, taken);
    await changes.until(() => !log.isFull, visit.signal);
  }
}

/** Undefined while it still has the processes that it started with. */
export function lossOf({ gone, record }: Sandbox): string | undefined {
  const { paused } = record;
  if (gone) return gone.message;
  if (firstEpochOf(record) > 1) return 'The sandbox was reset';
  if (hasProcesses(record)) return undefined;
  if (paused?.cause === 'move') return 'The sandbox lost its processes because its worker was drained';
  if (paused?.lostBecause) return `The sandbox lost its processes because ${paused.lostBecause}`;
  return paused?.cause === 'timeout' ? 'The sandbox reached the end of its lifetime' : 'The sandbox lost its processes';
}

/** Completes "The command …". */
export function describeExit({ signal, code, limit }: CommandEnd): string {
  return `${signal ? `was ended by signal ${signal}` : `exited with ${code}`}${limit ? ` (${limit})` : ''}`;
}

/** Signals the command and all that it started, and says whether any of that was alive. It never fails. */
export function signalTree(guests: Guests, visit: Visit, request: Requests['signal']): Promise<boolean> {
  return guests
    .call(visit, 'signal', request)
    .then((call) => call.result())
    .then(
      () => true,
      () => false,
    );
}

/** The wait before the nth new sandbox in a row. */
export const backOffMs = (restarts: number): number =>
  Math.min(FIRST_BACK_OFF_MS * 4 ** (restarts - 1), MAX_BACK_OFF_MS);
