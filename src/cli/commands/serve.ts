import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { ServeFlags } from '../../config/settle-serving.ts';
import { StockadeError } from '../../core/errors.ts';
import { dataDirOf, localServers, retire, type ServerOptions } from '../find-server.ts';
import { parsePort } from '../option-values.ts';

/** A server that is stopping, or was just killed, holds the data directory a moment longer. */
const LOCK_WAIT_MS = 10_000;

type Options = ServerOptions & ServeFlags & { port?: number; config?: string };

async function serve({ port, config, dataDir: named, ...flags }: Options): Promise<void> {
  const { prepareLaunch } = await import('../../main/launch.ts');
  const dataDir = dataDirOf({ dataDir: named });
  for (const giveUpAt = Date.now() + LOCK_WAIT_MS; Date.now() < giveUpAt; await sleep(50)) {
    const launch = await prepareLaunch({ dataDir, port, config, serve: flags, idleExitMs: undefined });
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
    .description('run the server in the foreground, on 127.0.0.1 unless told otherwise')
    .option('--port <number>', 'the port; 0 picks a free one (default: 7373)', parsePort)
    .option('--config <file>', 'policies, pools and host limits (default: ~/.config/stockade/stockade.yaml)')
    .option('--listen <address>', 'such as 0.0.0.0; off loopback it needs a certificate or --behind-proxy')
    .option('--public-url <url>', 'where clients reach the server, such as https://stockade.example.com')
    .option('--preview-domain <domain>', 'previews are at <port>-<sandbox>.<domain> (default: sbx.localhost)')
    .option('--tls-cert <file>', 'the certificate and its chain, in PEM')
    .option('--tls-key <file>', 'its private key, in PEM')
    .option('--behind-proxy [addresses]', 'a reverse proxy does the TLS; with addresses or ranges, only those are one')
    .action(serve);
}
