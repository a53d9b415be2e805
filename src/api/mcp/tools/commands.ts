import { setTimeout as sleep } from 'node:timers/promises';
import { formatDuration } from '../../../core/units.ts';
import type { CommandEnd } from '../../../sandboxes/commands.ts';
import { noteText } from '../front.ts';
import { isBinary, Output, plainText } from '../output.ts';
import type { Arguments } from '../tool-list.ts';
import { readPart, saverFor } from './guest-files.ts';
import { kill, runScript, startScript, untilEnd } from './process.ts';
import { type Outcome, scratchPath, type ToolContext, textOutcome } from './tool-context.ts';

/** Long enough to see most commands fail that are going to. */
const FIRST_LOOK_MS = 500;
const LOG_SHOWN_BYTES = 4000;
/** Takes the log's path and the command. */
const LOGGED = `exec >>"$1" 2>&1; (eval "set --; $2"); code=$?; echo "${noteText('Exit code $code')}"; exit $code`;

function describeEnd({ code, signal, limit }: CommandEnd): string {
  return `${signal ? `Killed by signal ${signal}` : `Exit code ${code}`}${limit ? `: ${limit}` : ''}`;
}

async function inBackground(context: ToolContext, { command, cwd }: Arguments<'run_command'>): Promise<Outcome> {
  const path = scratchPath('background');
  // The sandbox's end stops the following.
  const visit = { ...context.visit, signal: new AbortController().signal };
  const started = await startScript(context, visit, { words: [LOGGED, 'bash', path, command], cwd });
  const end = await Promise.race([untilEnd(started, () => {}), sleep(FIRST_LOOK_MS)]);
  if (context.visit.signal.aborted) kill(context, started.pid);
  const log = await readPart(context, { path, offset: -LOG_SHOWN_BYTES }, () => LOG_SHOWN_BYTES).catch(() => undefined);
  const shown = log && !isBinary(log.bytes) ? plainText(log.bytes.subarray(0, LOG_SHOWN_BYTES)).trimEnd() : '';
  const note = end
    ? `It has already ended${end.limit ? `: ${end.limit}` : ''}. All its output is in ${path}.`
    : `It is running, as pid ${started.pid}. Its output, and at last its exit code, go to ${path}. To stop it, run: kill -- -${started.pid}`;
  return textOutcome([shown, noteText(note)].filter(Boolean).join('\n'), end !== undefined && end.code !== 0);
}

export async function runCommand(context: ToolContext, args: Arguments<'run_command'>): Promise<Outcome> {
  if (args.background) return inBackground(context, args);
  const timeoutMs = Math.ceil(args.timeout_seconds * 1000);
  const output = new Output();
  const end = await runScript(context, { words: [args.command], cwd: args.cwd, timeoutMs }, (bytes) =>
    output.add(bytes),
  );
  const how = end.timedOut
    ? `Killed at its timeout of ${formatDuration(timeoutMs)}. Raise timeout_seconds, or set background.`
    : describeEnd(end);
  const text = await output.text(saverFor(context));
  const facts = { exitCode: end.timedOut ? 124 : end.signal ? 128 + end.signal : end.code };
  return { ...textOutcome([text, noteText(how)].filter(Boolean).join('\n'), end.code !== 0), facts };
}
