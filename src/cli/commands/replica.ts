import { type Command, InvalidArgumentError } from 'commander';
import type { ServeFlags } from '../../config/settle-serving.ts';
import { type Host, isAddress, isWildcard, parseHost } from '../../core/hostname.ts';
import { parseDurationMs } from '../../core/units.ts';
import { parsePort } from '../option-values.ts';

interface Options extends Pick<ServeFlags, 'listen' | 'publicUrl'> {
  config: string;
  address: Host;
  scratchDir: string;
  port?: number;
  relayPort: number;
  probePort: number;
  linger?: number;
}

const DEFAULT_LINGER_MS = 5000;

function parseAddress(text: string): Host {
  const host = parseHost(text);
  if (host && isAddress(host) && !isWildcard(host)) return host;
  throw new InvalidArgumentError("Expected one IP address of this machine, such as a pod's own.");
}

function parseLinger(text: string): number {
  const ms = parseDurationMs(text);
  if (ms !== undefined && ms <= 600_000) return ms;
  throw new InvalidArgumentError('Expected a duration from 0s to 10m.');
}

export function addReplica(program: Command): void {
  program
    .command('replica')
    .description("run one replica of a cluster's control plane, never as root")
    .requiredOption('--config <file>', 'the config, with a "cluster" section')
    .requiredOption('--address <ip>', 'where the other replicas reach this one', parseAddress)
    .requiredOption('--scratch-dir <dir>', 'the only place that it writes to; nothing there needs to be kept')
    .option('--listen <address>', 'for the API, such as 0.0.0.0 (default: serve.listen, or 127.0.0.1)')
    .option('--public-url <url>', 'where clients reach the cluster (default: serve.publicUrl)')
    .option('--port <number>', "the API's port (default: 7373)", parsePort)
    .option('--relay-port <number>', 'for the other replicas', parsePort, 7375)
    .option('--probe-port <number>', 'for /live, /ready and /status, in plain HTTP', parsePort, 7376)
    .option('--linger <duration>', 'how long it takes new connections after SIGTERM (default: 5s)', parseLinger)
    .action(async ({ listen, publicUrl, linger = DEFAULT_LINGER_MS, ...options }: Options) => {
      const { launchReplica } = await import('../../main/launch.ts');
      launchReplica({ ...options, lingerMs: linger, serve: { listen, publicUrl } });
    });
}
