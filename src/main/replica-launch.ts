import { resolve } from 'node:path';
import { clusterKeys } from '../audit/cluster-keys.ts';
import type { ClusterSettings } from '../config/cluster-section.ts';
import type { Config } from '../config/config.ts';
import { loadConfig } from '../config/load.ts';
import { type ServeFlags, settleServing } from '../config/settle-serving.ts';
import { StockadeError } from '../core/errors.ts';
import type { Host } from '../core/hostname.ts';
import { sha256 } from '../core/ids.ts';
import { DEFAULT_API_PORT } from '../core/service-ports.ts';
import { givenAdminKey, MAKE_ADMIN_KEY } from './admin-key.ts';
import { become, memoryFile } from './exec.ffi.ts';

export interface ReplicaOptions {
  config: string;
  /** Where other replicas reach this one. */
  address: Host;
  scratchDir: string;
  port?: number;
  relayPort: number;
  probePort: number;
  lingerMs: number;
  serve: ServeFlags;
}

export type PortName = 'api' | 'workers' | 'relay' | 'probes';

export interface ReplicaSettings extends Pick<ReplicaOptions, 'address' | 'scratchDir' | 'lingerMs'> {
  config: Config & { cluster: ClusterSettings };
  ports: Record<PortName, number>;
  operatorKeyHashes: string[];
  /** What a replica that starts afresh hands to itself. */
  earlier?: {
    listening: Record<PortName, number>;
    /** When it last knew of a leader. */
    ledAtMs: number;
    /** Take-overs that have failed in a row. */
    failures: number;
  };
}

/** In place of this process. All its connections close as in a crash, but for the sockets that it listens on. */
export function becomeReplica(settings: ReplicaSettings): void {
  const input = memoryFile(JSON.stringify(settings));
  const env = { UV_THREADPOOL_SIZE: '32', PATH: '', ...(process.env as Record<string, string>) };
  const keep = [input, ...Object.values(settings.earlier?.listening ?? {})];
  become([process.execPath, `${import.meta.dirname}/replica.mjs`, String(input)], env, keep);
}

function refuse(message: string, hint: string): never {
  throw new StockadeError('invalid_argument', message, { hint });
}

export function launchReplica(options: ReplicaOptions): void {
  if (process.geteuid?.() === 0)
    refuse('A replica needs no privilege, and does not run as root', 'Start it as another user.');
  const path = resolve(options.config);
  const { cluster, ...config } = loadConfig(path, { required: true });
  if (!cluster) refuse(`${path} has no "cluster" section`, 'Add one, or run "stockade serve" on one machine.');
  const serve = settleServing(config.serve, options.serve);
  if (!serve.publicUrl)
    refuse('All replicas must give out the same URL', 'Give --public-url, or serve.publicUrl in the config.');
  const adminKey = givenAdminKey() ?? refuse('A replica takes its admin key from STOCKADE_API_KEY', MAKE_ADMIN_KEY);
  clusterKeys(config);
  const { address, lingerMs, relayPort, probePort } = options;
  const api = options.port ?? serve.listen?.port ?? DEFAULT_API_PORT;
  const ports = { api, workers: cluster.workerPort, relay: relayPort, probes: probePort };
  if (new Set([0, ...Object.values(ports)]).size < 5)
    refuse(
      'A replica needs four ports that differ, and none can be 0',
      'See --port, --relay-port, --probe-port and cluster.workerPort.',
    );
  becomeReplica({
    ...{ address, lingerMs, ports, scratchDir: resolve(options.scratchDir) },
    config: { ...config, serve, cluster },
    operatorKeyHashes: [sha256(adminKey)],
  });
}
