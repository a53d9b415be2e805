import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { addNamedAgentOptions, NAMED_AGENTS } from '../named-agents.ts';
import { parseCount, parseDollars, parseDuration } from '../option-values.ts';
import { parseSessionId } from '../sessions/session-id.ts';
import { withCommandOptions } from './command-options.ts';
import { withSandboxOptions } from './sandbox-options.ts';

const actions = () => import('../sessions/actions.ts');

/** The key itself would show in `ps`, and in the shell's history. */
function collectProviderKey(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [provider = '', variable = `${provider.toUpperCase().replaceAll('-', '_')}_API_KEY`] = text.split('=');
  const key = process.env[variable]?.trim();
  if (key) return { ...earlier, [provider]: key };
  // Commander's own error would repeat the argument, which may be a key after all.
  throw new StockadeError('invalid_argument', 'The variable that --provider-key reads is not set', {
    hint: '"--provider-key openai" reads OPENAI_API_KEY, and "--provider-key openai=NAME" reads NAME.',
  });
}

function withStartOptions(command: Command): Command {
  return command
    .option('--budget <usd>', 'the most that the session may spend on models, in US dollars', parseDollars)
    .option('--tokens <count>', 'the most tokens that it may use', parseCount)
    .option(
      '--provider-key <provider[=VARIABLE]>',
      'pay with your own key, from a variable such as OPENAI_API_KEY; it stays outside the sandbox',
      collectProviderKey,
    )
    .option('-d, --detach', "print the session's id, and leave it running")
    .option('--json', 'with --detach, print the session as JSON');
}

/** Options may also stand between an agent's name and its words. After "--", a name is an ordinary program's. */
async function run(words: string[], _: unknown, command: Command): Promise<void> {
  const { runAgent } = await import('../sessions/run-agent.ts');
  const [name = '', ...rest] = words;
  const isNamed = Object.hasOwn(NAMED_AGENTS, name) && process.argv.at(-words.length - 1) !== '--';
  const { operands, unknown } = isNamed ? command.parseOptions(rest) : { operands: words, unknown: [] };
  if (unknown.length > 0)
    throw new StockadeError('invalid_argument', `Unknown option ${unknown[0]}`, {
      hint: 'See "stockade agent run --help".',
    });
  process.exitCode = await runAgent(operands, command.opts(), isNamed ? await NAMED_AGENTS[name]?.() : undefined);
}

export function addAgent(program: Command): void {
  const agent = program.command('agent').description('run whole agents, in sessions that outlive their sandboxes');
  const about = (name: string, description: string): Command =>
    agent.command(name).description(description).argument('<session>', 'its id', parseSessionId);

  const runCommand = withStartOptions(withSandboxOptions(agent.command('run')))
    .description('start an agent in a new session. Ctrl-\\ detaches, and closing the terminal ends nothing')
    .argument('[command...]', "the program and its arguments (default: the image's own)")
    .option('--resume <command>', 'the shell command to run in each later sandbox (default: the first one again)')
    .option('--restarts <count>', 'how often it may be started again after it dies (default: 3)', parseCount)
    .option('--restart-on-failure', 'start it again after any exit status but 0, too')
    .passThroughOptions()
    .action(run);
  addNamedAgentOptions(runCommand);

  agent
    .command('ls')
    .description('list sessions, newest first')
    .option('--json', 'as JSON')
    .action(async (options) => (await actions()).ls(options));
  about('attach', "join a session's input and output, and exit with its status").action(async (id, options) =>
    (await actions()).attach(id, options),
  );
  about('logs', "print a session's output, restarts and denials")
    .option('-f, --follow', 'go on until it ends')
    .option('--json', 'as one JSON object to a line')
    .action(async (id, options) => (await actions()).logs(id, options));
  agent
    .command('stop')
    .description('end sessions, and keep their files, log and history')
    .argument('<session...>', 'their ids')
    .option('--json', 'print them as JSON')
    .action(async (ids, options) => (await actions()).stop(ids, options));
  withStartOptions(about('resume', 'start an ended session again, on its files'))
    .argument('[command...]', 'after "--": what to run this time (default: its resume command, or else its first)')
    .option('--timeout <duration>', 'end it after this long (default: as before)', parseDuration)
    .action(async (id, command, options) => (await actions()).resume(id, command, options));
  agent
    .command('cp')
    .description('copy a file or a tree out of a session, running or ended')
    .argument('<from>', 'SESSION:PATH')
    .argument('<to>', 'a local path; if it is a directory, the copy goes inside it')
    .option('-u, --user <name>', "read as this user (default: the agent's)")
    .action(async (from, to, options) => (await actions()).cp(from, to, options));
  withCommandOptions(about('inspect', "run a command on a copy of a session's files, with no network and no token"))
    .argument('[command...]', 'after "--": the program and its arguments (default: a shell)')
    .action(async (id, command, options) => (await actions()).inspect(id, command, options));
  agent
    .command('rm')
    .description('delete ended sessions, with their files, log, history and objects')
    .argument('<session...>', 'their ids')
    .option('-f, --force', 'first stop those that are running')
    .option('--json', 'print their ids as JSON')
    .action(async (ids, options) => (await actions()).rm(ids, options));
}
