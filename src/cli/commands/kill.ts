import type { Command } from 'commander';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { StockadeError } from '../../core/errors.ts';
import { type MetadataFilter, matchesMetadata } from '../../core/metadata-filter.ts';
import { say } from '../../setup/progress.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { metadataOption } from '../metadata-option.ts';
import { parseSandboxId } from '../option-values.ts';
import { print } from '../output.ts';

interface Options extends ServerOptions {
  all?: boolean;
  metadata?: MetadataFilter;
}

async function matching(client: ApiClient, filter: MetadataFilter): Promise<string[]> {
  const rows = await client.call<{ id: string; metadata: Record<string, string> }[]>('GET', `${ADMIN}/sandboxes`);
  return rows.filter(({ metadata }) => matchesMetadata(metadata, filter)).map(({ id }) => id);
}

export function addKill(program: Command): void {
  program
    .command('kill')
    .description('destroy sandboxes, running or paused; their logs stay')
    .argument('[sandbox...]', 'their ids')
    .option('--all', "all of the project's")
    .addOption(metadataOption())
    .action(async (named: string[], options: Options) => {
      const { all, metadata } = options;
      if (named.length > 0 === Boolean(all || metadata))
        throw new StockadeError('invalid_argument', 'Name the sandboxes to kill, or give --all or --metadata');
      const client = await connect(options);
      const ids = named.length > 0 ? named : await matching(client, metadata ?? []);
      if (metadata && ids.length === 0) say('no sandbox has that metadata');
      for (const id of ids) {
        try {
          await client.call('DELETE', `/sandboxes/${parseSandboxId(id)}`);
          print(id);
        } catch (error) {
          // One that was only selected may have ended by itself since.
          if (named.length > 0 || StockadeError.from(error).code !== 'not_found') process.exitCode = report(error);
        }
      }
    });
}
