import type { Server, Socket } from 'node:net';
import { listen } from '../api/listener.ts';
import { DEFAULT_LISTEN } from '../config/serve-section.ts';
import { isWildcard } from '../core/hostname.ts';
import type { Logger } from '../core/logger.ts';
import type { PortName, ReplicaSettings } from './replica-launch.ts';

export type Ports = Record<PortName, Server>;

/** After a fresh start these are the sockets from before it, and whoever connected meanwhile waits in their backlog. */
export async function openPorts(
  { config, address, ports, earlier }: ReplicaSettings,
  accept: Record<PortName, (socket: Socket) => void>,
  log: Logger,
): Promise<Ports> {
  const api = config.serve.listen?.host ?? DEFAULT_LISTEN;
  const open = (name: PortName, host: string): Promise<Server> =>
    listen(earlier ? { fd: earlier.listening[name] } : { host, port: ports[name] }, accept[name], log);
  // Followers dial the worker port at the address, which 0.0.0.0 covers only if it is of IPv4.
  const others = isWildcard(api) && (api === '::' || !address.includes(':')) ? api : address;
  return {
    api: await open('api', api),
    workers: await open('workers', others),
    relay: await open('relay', address),
    probes: await open('probes', others),
  };
}

export function descriptorsOf({ api, workers, relay, probes }: Ports): Record<PortName, number> {
  const of = (server: Server): number => Reflect.get(server, '_handle').fd;
  return { api: of(api), workers: of(workers), relay: of(relay), probes: of(probes) };
}
