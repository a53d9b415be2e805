import { spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { until } from '#test-server';
import { randomHex } from '../../src/core/ids.ts';
import { findCgroupLayout } from '../../src/jailer/cgroup-layout.ts';
import { PACKAGE_PATH } from '../installation.ts';
import { RUNSC_FLAGS, runscPath } from '../runtimes.ts';
import type { Defer } from '../scope.ts';
import { request } from './engine-api.ts';

const TIMEOUT_MS = 60_000;
/** On a tmpfs that only the daemon sees. */
const DATA_IN_MEMORY = '/var/lib/docker-in-memory';

/** Deepest first. Says whether it has gone, which it cannot while a process is still dying in it. */
function removeGroup(path: string): boolean {
  const children = fs.readdirSync(path, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  if (!children.every(({ name }) => removeGroup(`${path}/${name}`))) return false;
  try {
    fs.rmdirSync(path);
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'EBUSY') return false;
    throw error;
  }
}

function makeGroup(defer: Defer): string {
  const group = `/stockade-bench-${randomHex(8)}`;
  for (const root of findCgroupLayout().all) {
    fs.mkdirSync(root + group);
    defer(() => until(() => removeGroup(root + group), `${root + group} to empty`, TIMEOUT_MS));
    // A v1 cpuset takes no process until it has processors and memory.
    for (const file of ['cpuset.cpus', 'cpuset.mems']) {
      if (fs.existsSync(`${root}/${file}`))
        fs.writeFileSync(`${root + group}/${file}`, fs.readFileSync(`${root}/${file}`));
    }
  }
  return group;
}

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
  fs.writeFileSync(`${dir}/daemon.json`, JSON.stringify({ runtimes }));
  const namespaces = ['--mount', '--propagation=private', '--net', '--ipc', '--uts', '--pid', '--mount-proc'];
  const script = [`${import.meta.dirname}/daemon.sh`, dir, inMemory ? DATA_IN_MEMORY : `${dir}/data`, makeGroup(defer)];
  const log = fs.openSync(`${dir}/log`, 'w');
  // The end of this process ends `unshare`, that ends pid 1, and that ends all in its namespace.
  const daemon = spawn('setpriv', ['--pdeathsig=KILL', 'unshare', ...namespaces, '--kill-child', ...script], {
    env: { PATH: PACKAGE_PATH },
    stdio: ['ignore', log, log],
  });
  fs.closeSync(log);
  const exited = once(daemon, 'exit');
  defer(() => {
    daemon.kill('SIGKILL');
    return exited;
  });
  const socketPath = `${dir}/docker.sock`;
  const isUp = async (): Promise<boolean> => {
    signal.throwIfAborted();
    if (daemon.exitCode !== null) throw new Error(`Docker did not start:\n${fs.readFileSync(`${dir}/log`, 'utf8')}`);
    return request({ socketPath, signal }, 'GET', '/_ping').then(Boolean, () => false);
  };
  await until(isUp, 'Docker to answer', TIMEOUT_MS);
  return socketPath;
}
