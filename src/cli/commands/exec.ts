import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseSandboxId } from '../option-values.ts';
import { type CommandOptions, RemoteCommand } from '../remote-command.ts';
import { withCommandOptions } from './command-options.ts';

async function exec(sandbox: string, argv: string[], options: CommandOptions & ServerOptions): Promise<void> {
  process.exitCode = await new RemoteCommand(await connect(options), sandbox, options).run(argv);
}

export function addExec(program: Command): void {
  withCommandOptions(program.command('exec'))
    .description('run a command in a running sandbox')
    .argument('<sandbox>', 'its id', parseSandboxId)
    .argument('<command...>', 'the program and its arguments')
    .passThroughOptions()
    .action((sandbox: string, rest: string[], options: CommandOptions, command: Command) => {
      // Options may also stand between the id and the command.
      const { operands, unknown } = rest[0]?.startsWith('-')
        ? command.parseOptions(rest)
        : { operands: rest, unknown: [] };
      if (unknown.length > 0)
        throw new StockadeError('invalid_argument', `Unknown option ${unknown[0]}`, {
          hint: 'See "stockade exec --help".',
        });
      if (operands.length === 0) throw new StockadeError('invalid_argument', 'There is no command to run');
      return exec(sandbox, operands, options);
    });

  program
    .command('shell')
    .description('open a shell in a running sandbox')
    .argument('<sandbox>', 'its id', parseSandboxId)
    .option('-u, --user <name>', 'as this user (default: user)')
    .action((sandbox: string, options: CommandOptions) =>
      exec(sandbox, ['/bin/bash', '-i', '-l'], { ...options, tty: true }),
    );
}
