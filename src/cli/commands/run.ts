import type { Command } from 'commander';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { copyOut, realLocation } from '../copying.ts';
import { report } from '../failure.ts';
import { connect } from '../find-server.ts';
import { collect } from '../option-values.ts';
import { LOGIN_SHELL, RemoteCommand } from '../remote-command.ts';
import { type HeldSandbox, showNotices } from '../run-notices.ts';
import type { ScriptRun } from '../scripts/script-run.ts';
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

const SCRIPT = /.\.(py|[cm]?[jt]s|sh)$/i;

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

/** After `--`, a name like a script's is still the sandbox's command. */
async function scriptOf(argv: string[]): Promise<ScriptRun | undefined> {
  const [file = ''] = argv;
  if (!SCRIPT.test(file) || process.argv.at(-argv.length - 1) === '--') return undefined;
  return new (await import('../scripts/script-run.ts')).ScriptRun(file);
}

function withScriptHint(error: StockadeError, file = ''): StockadeError {
  if (!SCRIPT.test(file) || error.code !== 'command_not_found') return error;
  return new StockadeError(error.code, error.message, { hint: 'To run a script of this machine, leave out "--".' });
}

async function run(argv: string[], options: RunOptions): Promise<number> {
  const script = await scriptOf(argv);
  const copyAll = plannedCopies(options.copy);
  const takes = (options.take ?? []).map((text) => parsePair(text));
  const meant = takes.map(({ destination }) => realLocation(destination));
  const isFromImage = (options.image ?? options.dockerfile) !== undefined;
  const template = await templateOf({
    ...options,
    template: options.template ?? (isFromImage ? undefined : script?.template()),
  });
  if (argv.length === 0 && !options.tty && template === undefined) throw noCommand();
  const client = await connect(options);
  const terminal = new SharedTerminal();
  const { held, allShown } = await createHeld(client, terminal, { ...options, template });
  const sandbox = held.id;
  const { user, workdir } = options;
  try {
    const given = script ? [...script.command, ...argv.slice(1)] : argv;
    const line = [given, held.command ?? [], options.tty ? LOGIN_SHELL : []].find(({ length }) => length > 0);
    if (!line) throw noCommand(', and the template has no ENTRYPOINT or CMD');
    await copyAll(client, sandbox, options);
    const place = { client, sandbox, user, workdir: workdir ?? held.workdir };
    await script?.copyIn(place);
    const command = new RemoteCommand(client, sandbox, { ...options, env: undefined }, terminal);
    let status = await command.run(line).catch((error: StockadeError) => {
      // What a command wrote before its timeout is still wanted.
      if (error.code !== 'timeout') throw withScriptHint(error, line[0]);
      return report(error);
    });
    const unsaved = await script?.saveFigures(place).catch(report);
    status ||= unsaved ?? 0;
    if (takes.length === 0) await script?.nameWhatIsLost(place);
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
    .description('run a command or a script in a new sandbox, and destroy the sandbox afterwards')
    .argument(
      '[command...]',
      "a .py, .js, .ts or .sh file of this machine, or a program of the sandbox, and its arguments (default: the image's own, or with -t a shell)",
    )
    .option('--take <path[:to]>', 'afterwards copy a file or a tree out; repeatable', collect)
    .passThroughOptions()
    .action(async (argv: string[], options: RunOptions) => {
      process.exitCode = await run(argv, options);
    });
}
