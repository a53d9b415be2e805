import * as fs from 'node:fs';
import { until } from '#test-server';
import { startMachine } from '../../test/support/machine/machine.ts';
import { RUNSC_FLAGS, runscPath } from '../runtimes.ts';
import type { Defer } from '../scope.ts';
import { request } from './engine-api.ts';

const TIMEOUT_MS = 60_000;
/** On a tmpfs that only the daemon sees. */
const DATA_IN_MEMORY = '/var/lib/docker-in-memory';

/** The shell stays as pid 1, to reap the shims that containerd lets go of. */
const DAEMON = `dockerd --config-file "$0/daemon.json" --host "unix://$0/docker.sock" --group root \\
  --data-root "$1" --exec-root /run/docker --pidfile /run/docker.pid --storage-driver overlay2 \\
  --exec-opt native.cgroupdriver=cgroupfs --default-ulimit nofile=4096:4096 \\
  --bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --log-level warn &
wait $!`;

export interface DaemonSettings {
  dir: string;
  /** Keeps images and containers off the disk. That saves time in set-up and clean-up, and favours Docker. */
  inMemory: boolean;
}

/** Starts a daemon that changes nothing on the host, and gives the path of its socket. */
export async function startDaemon(
  { dir, inMemory }: DaemonSettings,
  signal: AbortSignal,
  defer: Defer,
): Promise<string> {
  fs.mkdirSync(dir);
  // The daemon does not see /var/lib.
  fs.copyFileSync(runscPath(), `${dir}/runsc`);
  const runtimes = { runsc: { path: `${dir}/runsc`, runtimeArgs: RUNSC_FLAGS } };
  const command = ['sh', '-c', DAEMON, dir, inMemory ? DATA_IN_MEMORY : `${dir}/data`];
  const { holder, log, destroy } = startMachine(dir, { 'daemon.json': JSON.stringify({ runtimes }) }, command);
  defer(destroy);
  const socketPath = `${dir}/docker.sock`;
  const isUp = async (): Promise<boolean> => {
    signal.throwIfAborted();
    if (holder.exitCode !== null) throw new Error(`Docker did not start:\n${log()}`);
    return request({ socketPath, signal }, 'GET', '/_ping').then(Boolean, () => false);
  };
  await until(isUp, 'Docker to answer', TIMEOUT_MS);
  return socketPath;
}
