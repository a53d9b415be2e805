import { type Command, InvalidArgumentError, Option } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { ADMIN, type ApiClient } from '../api-client.ts';
import { type Copy, copyIn, copyOut, realLocation, requireSource } from '../copying.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { collect, parseNumber, parseSize } from '../option-values.ts';
import { type CommandOptions, RemoteCommand } from '../remote-command.ts';
import { type HeldSandbox, showNotices } from '../run-notices.ts';
import { SharedTerminal } from '../shared-terminal.ts';
import { withCommandOptions } from './command-options.ts';

interface RunOptions extends CommandOptions, ServerOptions {
  allow?: string[];
  copy?: string[];
  take?: string[];
  memory?: number;
  cpus?: number;
  policy?: string;
  template?: string;
  image?: string;
  dockerfile?: string;
  volume?: Volume[];
}

interface Volume {
  name: string;
  path: string;
  readOnly?: boolean;
}

/** The agent starts /bin/sh for it where an image has no bash. */
const LOGIN_SHELL = ['/bin/bash', '-l'];

type Pair = Pick<Copy, 'source' | 'destination'>;

/** `FROM` or `FROM:TO`. A name that holds a colon needs the second form, with which the last colon divides. */
function parsePair(text: string, fallback: string): Pair {
  const colon = text.lastIndexOf(':');
  return colon < 0
    ? { source: text, destination: fallback }
    : { source: text.slice(0, colon), destination: text.slice(colon + 1) || fallback };
}

function collectVolume(text: string, earlier: Volume[] = []): Volume[] {
  const [, name, path, mode] = /^([^:]+):(\/.*?)(?::(ro|rw))?$/is.exec(text) ?? [];
  if (/^[./~]/.test(text))
    throw new InvalidArgumentError('A volume goes by its name, not by a path here. To bring files in, use --copy.');
  if (!name || !path || path.includes(':'))
    throw new InvalidArgumentError('Expected NAME:PATH or NAME:PATH:ro, with an absolute path.');
  return [...earlier, { name, path, readOnly: mode === undefined ? undefined : mode.toLowerCase() === 'ro' }];
}

async function templateOf(options: RunOptions): Promise<string | undefined> {
  const { template, image, dockerfile } = options;
  if (image === undefined && dockerfile === undefined) return template;
  return (await import('../building/build-command.ts')).buildToRun(options);
}

function noCommand(why = ''): StockadeError {
  return new StockadeError('invalid_argument', `There is no command to run${why}`, {
    hint: 'Give one after "--", or use -it for a shell.',
  });
}

/** The sandbox ends with this process, however that ends. */
async function createHeld(
  client: ApiClient,
  terminal: SharedTerminal,
  { policy, cpus, memory, env, timeout, allow, template, volume: volumes }: RunOptions,
): Promise<{ held: HeldSandbox; allShown: Promise<void> }> {
  const network = allow && { allowOut: allow };
  const json = { template, volumes, policy, cpus, memoryBytes: memory, env, minTimeoutMs: timeout, network };
  const frames = await client.frames('POST', `${ADMIN}/held-sandboxes`, { json });
  const held: HeldSandbox = (await frames.next()).value.value;
  return { held, allShown: showNotices(client, terminal, held, frames) };
}

async function run(argv: string[], options: RunOptions): Promise<number> {
  const copies = (options.copy ?? []).map((text) => parsePair(text, './'));
  const takes = (options.take ?? []).map((text) => parsePair(text, './'));
  const meant = takes.map(({ destination }) => realLocation(destination));
  for (const { source } of copies) requireSource(source);
  const template = await templateOf(options);
  if (argv.length === 0 && !options.tty && template === undefined) throw noCommand();
  const client = await connect(options);
  const terminal = new SharedTerminal();
  const { held, allShown } = await createHeld(client, terminal, { ...options, template });
  const sandbox = held.id;
  const { user, workdir } = options;
  const inside = (path: string): string => (workdir && !/^[/~]/.test(path) ? `${workdir}/${path}` : path);
  try {
    const line = [argv, held.command ?? [], options.tty ? LOGIN_SHELL : []].find(({ length }) => length > 0);
    if (!line) throw noCommand(', and the template has no ENTRYPOINT or CMD');
    for (const { source, destination } of copies)
      await copyIn(client, { sandbox, user, source, destination: inside(destination) });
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
      const failure = await copyOut(client, { sandbox, user, source: inside(source), destination }).catch(report);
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
  withCommandOptions(program.command('run'))
    .description('run a command in a new sandbox, and destroy the sandbox afterwards')
    .argument('[command...]', "the program and its arguments (default: the image's own, or with -t a shell)")
    .addOption(
      new Option('--template <name>', 'start from this template (default: base)').conflicts(['image', 'dockerfile']),
    )
    .addOption(
      new Option('--image <reference>', 'start from an image in a registry, or a "docker save" file').conflicts(
        'dockerfile',
      ),
    )
    .option('--dockerfile <file>', 'build this Dockerfile, in its own directory, and start from that')
    .option('--volume <name:path[:ro]>', 'mount a volume; repeatable', collectVolume)
    .option(
      '--allow <destination>',
      'let it reach a host[:port], a range or preset:npm, pip or apt; repeatable',
      collect,
    )
    .option('--copy <path[:to]>', 'first copy a file or a tree into the working directory; repeatable', collect)
    .option('--take <path[:to]>', 'afterwards copy a file or a tree out; repeatable', collect)
    .option('--memory <size>', "a memory limit below the policy's, such as 512MiB", parseSize)
    .option('--cpus <number>', "a processor limit below the policy's, such as 0.5", parseNumber)
    .option('--policy <name>', 'the policy to run under')
    .passThroughOptions()
    .action(async (argv: string[], options: RunOptions) => {
      process.exitCode = await run(argv, options);
    });
}
