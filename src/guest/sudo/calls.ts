import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { errnoOf, StockadeError, tolerating } from '../../core/errors.ts';
import { FrameReader } from '../../core/frame-stream.ts';
import { jsonFrame } from '../../core/frames.ts';
import { MiB } from '../../core/units.ts';
import type { Accounts } from '../accounts.ts';
import type { Commands, Delegate } from '../commands.ts';
import { Source, whenReadable } from '../descriptors.ffi.ts';
import { sendSignal } from '../process-tree.ts';
import { decide, type Launch } from './decide.ts';
import {
  acceptCaller,
  type Caller,
  type Forwarded,
  type Outcome,
  receiveCaller,
  type SudoRequest,
} from './messages.ffi.ts';
import { readSudoers } from './sudoers.ts';
import { imageHasSudo } from './views.ffi.ts';

const MAX_CALLS = 256;
const MAX_REQUEST_BYTES = 4 * MiB;
/** A terminal sends these to a whole job. */
const FOR_THE_GROUP = new Set(['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGWINCH', 'SIGTSTP', 'SIGCONT']);
const FOR_THE_COMMAND = new Set(['SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGALRM']);

/** Past the limit, callers wait their turn. */
export function answerCalls(listener: number, commands: Commands, accounts: Accounts): void {
  let open = 0;
  const count = (change: number): void => source.setPaused((open += change) >= MAX_CALLS);
  const source: Source = new Source(listener, () => {
    const fd = acceptCaller(listener);
    count(1);
    whenReadable(fd, () => {
      const caller = tolerating(['ECONNRESET', 'EMFILE'], () => receiveCaller(fd));
      const socket = new Socket({ fd }).on('error', () => {}).once('close', () => count(-1));
      if (caller) void answer(socket, caller, commands, accounts);
      else socket.destroy();
    });
  });
}

async function answer(socket: Socket, caller: Caller, commands: Commands, accounts: Accounts): Promise<void> {
  const frames = new FrameReader(socket, MAX_REQUEST_BYTES);
  let outcome: Outcome | Promise<Outcome>;
  try {
    const { value } = (await frames.next()) as { value: SudoRequest };
    if (!imageHasSudo()) throw new StockadeError('denied', 'this image has no sudo');
    const decision = decide(value, caller, accounts, readSudoers());
    outcome = 'file' in decision ? follow(start(commands, decision, caller), frames) : decision;
  } catch (error) {
    outcome = { stderr: `sudo: ${(error as Error).message}\n` };
  } finally {
    for (const fd of caller.stdio) closeSync(fd);
  }
  socket.end(jsonFrame('done', await outcome), () => socket.destroy());
}

function start(commands: Commands, launch: Launch, { pid, stdio }: Caller): Delegate {
  try {
    return commands.startFor(pid, { ...launch, stdio });
  } catch (error) {
    const { file, argv } = launch;
    const errno = errnoOf(error);
    if (errno !== 'ENOEXEC') throw new StockadeError('not_executable', `unable to execute ${file}: ${errno ?? error}`);
    return commands.startFor(pid, { ...launch, stdio, file: '/bin/sh', argv: ['sh', file, ...argv.slice(1)] });
  }
}

/** The command gets the caller's signals, and ends with it. What it leaves behind by itself runs on. */
function follow({ pid, tree, ended }: Delegate, frames: FrameReader): Promise<Outcome> {
  let running = true;
  const forward = async (): Promise<void> => {
    for await (const frame of frames) {
      const { signal } = (frame as { value: Forwarded }).value;
      if (!running) return;
      // A group with no parent in its session ignores SIGTSTP.
      if (FOR_THE_GROUP.has(signal)) sendSignal(-pid, signal === 'SIGTSTP' ? 'SIGSTOP' : signal);
      else if (FOR_THE_COMMAND.has(signal)) sendSignal(pid, signal);
    }
  };
  void forward()
    .catch(() => {})
    .then(() => running && tree.signal('SIGKILL', pid));
  return ended.finally(() => (running = false));
}
