import type { Command } from 'commander';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { copyOut, realLocation } from '../copying.ts';
import { report } from '../failure.ts';
import { connect } from '../find-server.ts';
import { collect } from '../option-values.ts';
import { LOGIN_SHELL, RemoteCommand } from '../remote-command.ts';
import { type HeldSandbox, showNotices } from '../run-notices.ts';
import { SharedTerminal } from '../shared-terminal.ts';
import {
  inWorkdir,
  parsePair,
  plannedCopies,
  type SandboxOptions,
  sandboxRequest,
  templateOf,
  withSandboxOptions,
} from './sandbox-options.ts';

interface RunOptions extends SandboxOptions {
  take?: string[];
}

function noCommand(why = ''): StockadeError {
  return new StockadeError('invalid_argument', `There is no command to run${why}`, {
    hint: 'Give one after "--", or use -it for a shell.',
  });
}

/** The sandbox ends with this process, however that ends. */
export async function createHeld(
  client: ApiClient,
  terminal: SharedTerminal,
  options: RunOptions,
): Promise<{ held: HeldSandbox; allShown: Promise<void> }> {
  const json = { ...sandboxRequest(options), minTimeoutMs: options.timeout };
  const frames = await client.frames('POST', `${ADMIN}/held-sandboxes`, { json });
  const held: HeldSandbox = (await frames.next()).value.value;
  return { held, allShown: showNotices(client, terminal, held, frames) };
}

async function run(argv: string[], options: RunOptions): Promise<number> {
  const copyAll = plannedCopies(options.copy);
  const takes = (options.take ?? []).map((text) => parsePair(text));
  const meant = takes.map(({ destination }) => realLocation(destination));
  const template = await templateOf(options);
  if (argv.length === 0 && !options.tty && template === undefined) throw noCommand();
  const client = await connect(options);
  const terminal = new SharedTerminal();
  const { held, allShown } = await createHeld(client, terminal, { ...options, template });
  const sandbox = held.id;
  const { user, workdir } = options;
  try {
    const line = [argv, held.command ?? [], options.tty ? LOGIN_SHELL : []].find(({ length }) => length > 0);
    if (!line) throw noCommand(', and the template has no ENTRYPOINT or CMD');
    await copyAll(client, sandbox, options);
    const command = new RemoteCommand(client, sandbox, { ...options, env: undefined }, terminal);
    let status = await command.run(line).catch((error: StockadeError) => {
      // What a command wrote before its timeout is still wanted.
      if (error.code !== 'timeout') throw error;
      return report(error);
    });
    for (const [index, { source, destination }] of takes.entries()) {
      // One take may have put a link on the path of the next.
      if (realLocation(destination) !== meant[index]) {
        throw new StockadeError('denied', `${destination} now passes through a link that came from the sandbox`);
      }
      const failure = await copyOut(client, { sandbox, user, source: inWorkdir(workdir, source), destination }).catch(
        report,
      );
      status ||= failure ?? 0;
    }
    return status;
  } finally {
    const hasEnded = await client.call('DELETE', `/sandboxes/${sandbox}`).then(
      () => true,
      (error: StockadeError) => error.code === 'not_found',
    );
    // The server closes the notices before it answers, so this costs no time, and the last denial is never lost.
    if (hasEnded) await allShown;
  }
}

export function addRun(program: Command): void {
  withSandboxOptions(program.command('run'))
    .description('run a command in a new sandbox, and destroy the sandbox afterwards')
    .argument('[command...]', "the program and its arguments (default: the image's own, or with -t a shell)")
    .option('--take <path[:to]>', 'afterwards copy a file or a tree out; repeatable', collect)
    .passThroughOptions()
    .action(async (argv: string[], options: RunOptions) => {
      process.exitCode = await run(argv, options);
    });
}
