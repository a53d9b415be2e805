import type { CommandConfig } from '../../../channel/protocol.ts';
import type { BytesKind } from '../../../core/frames.ts';
import type { CommandEnd, FollowedCommand } from '../../../sandboxes/commands.ts';
import type { Visit } from '../../../sandboxes/guests.ts';
import { defaultUserOf } from '../../../sandboxes/sandbox.ts';
import { inSandbox } from '../../admin/sandbox-routes.ts';
import { forAtMost, type ToolContext } from './tool-context.ts';

/** The guest's own timeout is not relied on for longer. */
const GRACE_MS = 5000;

export interface Script {
  /** What follows `bash -l -c`. */
  words: string[];
  cwd?: string;
  timeoutMs?: number;
}

/** It is followed for as long as the visit's signal allows, and runs on after that. */
export function startScript(
  { services }: ToolContext,
  visit: Visit,
  { words, cwd, timeoutMs }: Script,
): Promise<FollowedCommand> {
  const { record } = visit.sandbox;
  const config: CommandConfig = {
    cmd: '/bin/bash',
    args: ['-l', '-c', ...words],
    envs: {},
    cwd: cwd === undefined ? record.environment.workdir : inSandbox(visit.sandbox, { path: cwd }).path,
  };
  return services.commands.start(visit, { user: defaultUserOf(record), config, stdin: false, timeoutMs });
}

/** Kills its whole tree. It may have ended by itself. */
export function kill({ services, visit }: ToolContext, pid: number): void {
  services.guests
    .call({ ...visit, signal: new AbortController().signal }, 'signal', { process: { pid }, signal: 'SIGKILL' })
    .then((call) => call.result())
    .catch(() => {});
}

export async function untilEnd(
  command: FollowedCommand,
  onOutput: (bytes: Buffer, kind: BytesKind) => void,
): Promise<CommandEnd> {
  for (;;) {
    const next = await command.next();
    if (next.kind === 'end') return next.end;
    onOutput(next.bytes, next.kind);
  }
}

/** A cancelled call kills it. That does not stop the following, which learns the pid and records the end. */
export function runScript(
  context: ToolContext,
  script: Script & { timeoutMs: number },
  onOutput: (bytes: Buffer, kind: BytesKind) => void,
): Promise<CommandEnd> {
  const { signal } = context.visit;
  signal.throwIfAborted();
  const uncancelled = { ...context.visit, signal: new AbortController().signal };
  return forAtMost(script.timeoutMs + GRACE_MS, uncancelled, async (timed) => {
    const command = await startScript(context, timed, script);
    const stop = (): void => kill(context, command.pid);
    if (signal.aborted) stop();
    signal.addEventListener('abort', stop);
    return untilEnd(command, onOutput).finally(() => signal.removeEventListener('abort', stop));
  });
}
