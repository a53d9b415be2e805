import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import { formatDuration } from '../core/units.ts';
import type { CommandEnd, Commands } from './commands.ts';
import type { Visit } from './guests.ts';
import { defaultUserOf, type Sandbox } from './sandbox.ts';

const READY_TIMEOUT_MS = 600_000;
const MAX_RETRY_MS = 2000;
const TAIL_BYTES = 2000;

export interface StartOptions {
  /** In place of those of the sandbox's environment. */
  startCommand?: string;
  readyCommand?: string;
  user?: string;
  workdir?: string;
  onOutput?(bytes: Buffer): void;
}

/** Runs a template's start command, and waits for its ready command to pass. Each boot does. */
export class StartCommands {
  readonly #commands: Commands;

  constructor(commands: Commands) {
    this.#commands = commands;
  }

  async run(
    sandbox: Sandbox,
    actor: string | undefined,
    signal: AbortSignal,
    options: StartOptions = {},
  ): Promise<void> {
    const { startCommand, readyCommand, workdir } = { ...sandbox.record.environment, ...options };
    if (!startCommand && !readyCommand) return;
    const user = options.user ?? defaultUserOf(sandbox.record);
    const over = new AbortController();
    const giveUp = (): void => over.abort(signal.reason);
    signal.throwIfAborted();
    signal.addEventListener('abort', giveUp);
    const visit: Visit = { sandbox, actor, signal: over.signal, wakesNothing: true };
    const tails = { start: '', ready: '' };
    const failure = (code: 'timeout' | 'invalid_argument', what: string): StockadeError => {
      const shown = Object.entries(tails).flatMap(([which, text]) =>
        text.trim() ? `\nThe ${which} command wrote:\n${text.trim()}` : [],
      );
      return new StockadeError(code, `The template's ${what}${shown.join('')}`);
    };
    const begin = async (which: keyof typeof tails, script: string): Promise<{ ended: Promise<CommandEnd> }> => {
      const config = { cmd: '/bin/bash', args: ['-l', '-c', script], envs: {}, cwd: workdir };
      const command = await this.#commands.start(visit, { user, config, stdin: false });
      tails[which] = '';
      const follow = async (): Promise<CommandEnd> => {
        for (let next = await command.next(); ; next = await command.next()) {
          if (next.kind === 'end') return next.end;
          tails[which] = (tails[which] + next.bytes.subarray(-TAIL_BYTES)).slice(-TAIL_BYTES);
          options.onOutput?.(next.bytes);
        }
      };
      return { ended: follow() };
    };
    const timer = setTimeout(
      () => over.abort(failure('timeout', `ready command did not pass in ${formatDuration(READY_TIMEOUT_MS)}`)),
      READY_TIMEOUT_MS,
    );
    try {
      const started = startCommand ? await begin('start', startCommand) : undefined;
      started?.ended.then(
        ({ code, signal: fatal, limit }) => {
          const how = fatal ? `was ended by signal ${fatal}` : `exited with ${code}`;
          if (code !== 0) over.abort(failure('invalid_argument', `start command ${how}${limit ? ` (${limit})` : ''}`));
        },
        () => {},
      );
      // A try soon follows the last at first, and then less often, so that a slow start is late by a tenth at most.
      for (const since = Date.now(); readyCommand && (await (await begin('ready', readyCommand)).ended).code !== 0; ) {
        await sleep(Math.min(10 + (Date.now() - since) / 10, MAX_RETRY_MS), undefined, { signal: over.signal });
      }
      over.signal.throwIfAborted();
    } catch (error) {
      throw over.signal.aborted ? over.signal.reason : error;
    } finally {
      clearTimeout(timer);
      signal.removeEventListener('abort', giveUp);
      // This only stops listening. The start command runs on.
      over.abort();
    }
  }
}
