import { text } from 'node:stream/consumers';
import { type Command, InvalidArgumentError } from 'commander';
import { type Endpoint, parseEndpoint } from '../../core/hostname.ts';
import { DEFAULT_WORKER_PORT } from '../../core/service-ports.ts';
import { defaultDataDir } from '../../setup/user-files.ts';
import { parseDrainTimeout, parsePort } from '../option-values.ts';

interface Options extends Partial<Record<'token' | 'podToken' | 'ca' | 'config' | 'volumesDir' | 'dataDir', string>> {
  join: Endpoint;
  probePort?: number;
  drainTimeout?: number;
}

function parseJoin(given: string): Endpoint {
  const endpoint = parseEndpoint(given.replace(/^https:\/\/|\/$/g, ''), DEFAULT_WORKER_PORT);
  if (endpoint) return endpoint;
  throw new InvalidArgumentError(`Expected a host and a port, such as stockade.example.com:${DEFAULT_WORKER_PORT}.`);
}

async function work(options: Options): Promise<void> {
  const { launchWorker } = await import('../../main/launch.ts');
  const token = options.token === '-' ? await text(process.stdin) : (options.token ?? process.env.STOCKADE_JOIN_TOKEN);
  await launchWorker({
    ...options,
    token,
    drainTimeoutMs: options.drainTimeout,
    dataDir: options.dataDir ?? `${defaultDataDir()}-worker`,
  });
}

export function addWorker(program: Command): void {
  program
    .command('worker')
    .description("run a cluster's sandboxes on this machine, in the foreground")
    .requiredOption(
      '--join <address>',
      `the control plane's port for workers (default port: ${DEFAULT_WORKER_PORT})`,
      parseJoin,
    )
    .option('--token <token>', 'from "stockade workers token", the first time; - reads stdin (or STOCKADE_JOIN_TOKEN)')
    .option('--pod-token <file>', "in a pod: its ServiceAccount's token, for the audience stockade-worker")
    .option('--ca <file>', "in a pod: the certificate of the cluster's CA, in PEM")
    .option('--config <file>', 'with the sections host and volumes only')
    .option('--volumes-dir <dir>', 'a directory that all workers share, for volumes')
    .option(
      '--drain-timeout <duration>',
      'after SIGTERM, how long its sandboxes may run on (default: cluster.drainTimeout)',
      parseDrainTimeout,
    )
    .option('--probe-port <number>', 'answer GET /ready and GET /live there, on all addresses', parsePort)
    .option('--data-dir <dir>', 'where it keeps its certificate (default: ~/.local/share/stockade-worker)')
    .action(work);
}
