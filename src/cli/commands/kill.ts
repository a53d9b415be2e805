import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { ADMIN } from '../api-client.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseSandboxId } from '../option-values.ts';
import { print } from '../output.ts';

export function addKill(program: Command): void {
  program
    .command('kill')
    .description('destroy sandboxes')
    .argument('[sandbox...]', 'their ids')
    .option('--all', "all of the project's")
    .action(async (named: string[], options: ServerOptions & { all?: boolean }) => {
      if (named.length > 0 === Boolean(options.all))
        throw new StockadeError('invalid_argument', 'Name the sandboxes to kill, or give --all');
      const client = await connect(options);
      const ids = options.all
        ? (await client.call<{ id: string }[]>('GET', `${ADMIN}/sandboxes`)).map(({ id }) => id)
        : named;
      for (const id of ids) {
        try {
          await client.call('DELETE', `/sandboxes/${parseSandboxId(id)}`);
          print(id);
        } catch (error) {
          process.exitCode = report(error);
        }
      }
    });
}
