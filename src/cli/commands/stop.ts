import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { instancePaths } from '../../core/host-paths.ts';
import { say } from '../../setup/progress.ts';
import { savedLogins } from '../../setup/user-files.ts';
import { connect, dataDirOf, onlyLocalServer, runningClient, type ServerOptions, untilGone } from '../find-server.ts';

async function stop(options: ServerOptions & { kill?: boolean }): Promise<void> {
  // Sandboxes that the last server left can be ended only through a new one.
  const last = savedLogins().find(({ dataDir }) => dataDir === dataDirOf(options));
  if (options.kill && !runningClient(options) && last && existsSync(instancePaths(last.instance).disks))
    await connect({ dataDir: last.dataDir });
  const local = onlyLocalServer(options);
  const client = runningClient(options);
  if (!client) return say('no server is running');
  const { sandboxes } = await client.call<{ sandboxes: number }>('POST', `${ADMIN}/server/stop`, {
    json: { killSandboxes: options.kill },
  });
  if (local) await untilGone(local);
  const left =
    sandboxes === 1 ? '1 sandbox runs on until its deadline' : `${sandboxes} sandboxes run on until their deadlines`;
  say(
    sandboxes === 0
      ? 'the server has stopped'
      : `the server has stopped. ${left}; to end them now: stockade stop --kill`,
  );
}

export function addStop(program: Command): void {
  program
    .command('stop')
    .description('stop the server; sandboxes run on, and the next server finds them')
    .option('--kill', 'destroy all sandboxes first')
    .action(stop);
}
