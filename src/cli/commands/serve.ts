import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { dataDirOf, localServers, retire, type ServerOptions } from '../find-server.ts';
import { parsePort } from '../option-values.ts';

const DEFAULT_PORT = 7373;
/** A server that is stopping, or was just killed, holds the data directory a moment longer. */
const LOCK_WAIT_MS = 10_000;

async function serve(options: ServerOptions & { port: number; config?: string }): Promise<void> {
  const { prepareLaunch } = await import('../../main/launch.ts');
  const dataDir = dataDirOf(options);
  for (const giveUpAt = Date.now() + LOCK_WAIT_MS; Date.now() < giveUpAt; await sleep(50)) {
    const launch = await prepareLaunch({ dataDir, port: options.port, config: options.config, idleExitMs: undefined });
    if (launch) return launch.inForeground();
    const [other] = localServers({ dataDir });
    if (other && !(await retire(other))) break;
  }
  throw new StockadeError('already_exists', `A server is already running on ${dataDir}`, {
    hint: 'Run "stockade stop" first, or use another --data-dir.',
  });
}

export function addServe(program: Command): void {
  program
    .command('serve')
    .description('run the server in the foreground, on 127.0.0.1')
    .option('--port <number>', 'the port; 0 picks a free one', parsePort, DEFAULT_PORT)
    .option('--config <file>', 'policies, pools and host limits (default: ~/.config/stockade/stockade.yaml)')
    .action(serve);
}
