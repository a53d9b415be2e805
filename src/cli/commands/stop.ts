import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { say } from '../../setup/progress.ts';
import { ADMIN } from '../api-client.ts';
import { localServers, runningClient, type ServerOptions, untilGone } from '../find-server.ts';

async function stop(options: ServerOptions & { kill?: boolean }): Promise<void> {
  const [local, ...others] = localServers(options);
  if (local && others.length > 0) {
    const dirs = [local, ...others].map(({ login }) => login.dataDir).join(', ');
    throw new StockadeError('invalid_argument', `Several servers are running, on ${dirs}`, {
      hint: 'Name one with --data-dir.',
    });
  }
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
      : `the server has stopped. ${left}; to end them now: stockade kill --all`,
  );
}

export function addStop(program: Command): void {
  program
    .command('stop')
    .description('stop the server; sandboxes run on, and the next server finds them')
    .option('--kill', 'destroy all sandboxes first')
    .action(stop);
}
