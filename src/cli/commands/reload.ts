import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { clientOf, onlyLocalServer, type ServerOptions } from '../find-server.ts';

async function reload(options: ServerOptions): Promise<void> {
  const server = onlyLocalServer(options);
  if (!server) {
    throw new StockadeError('unavailable', 'No server of yours is running here, so there is nothing to reload', {
      hint: `Run this on the server's machine, as the user who started it, with the same --data-dir. A cluster reads its config when its replicas restart.`,
    });
  }
  const { reloadConfig } = await import('../reload-config.ts');
  await reloadConfig(clientOf(server), server.login.dataDir);
}

export function addReload(program: Command): void {
  program
    .command('reload')
    .description('apply the config file to the running server and its sandboxes; a bad file changes nothing')
    .action(reload);
}
