import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { randomHex } from '../../../src/core/ids.ts';
import { findCgroupLayout } from '../../../src/jailer/cgroup-layout.ts';

/** Only where packages install, so that client, daemon and runtime belong together. */
export const PACKAGE_PATH = '/usr/sbin:/usr/bin:/sbin:/bin';

const NAMESPACES = '--cgroup --mount --propagation=private --net --ipc --uts --pid --mount-proc';
const JOIN_GROUPS = `for group in $GROUPS_TO_JOIN; do echo 0 >"$group/cgroup.procs"; done
exec env -i PATH="$PATH" setpriv --pdeathsig=KILL unshare ${NAMESPACES} --kill-child "$@"`;

/** Gives what removes the directory and the groups. The end of this process, by any signal, does so too. */
export function removeAtEnd(dir: string, groups: string[] = []): () => Promise<void> {
  const janitor = spawn(`${import.meta.dirname}/janitor.sh`, [dir, ...groups], {
    env: { PATH: PACKAGE_PATH },
    stdio: ['pipe', 'ignore', 'inherit'],
    detached: true,
  });
  const exited = once(janitor, 'exit');
  return async () => {
    janitor.stdin.end();
    if ((await exited)[0] !== 0) throw new Error(`${dir} was not cleaned up`);
  };
}

export interface Machine {
  /** It is in all the machine's namespaces but that of pids, and outlives what is in them. */
  holder: ChildProcess;
  log(): string;
  /** Ends all that runs in it, and removes its directory. */
  destroy(): Promise<void>;
}

/** Makes `dir`, with `files` in it, and runs `command` as pid 1 of a machine that changes nothing else on the host. */
export function startMachine(dir: string, files: Record<string, string>, command: string[]): Machine {
  const id = randomHex(8);
  const groups = findCgroupLayout().all.map((root) => `${root}/stockade-machine-${id}`);
  const destroy = removeAtEnd(dir, groups);
  fs.mkdirSync(dir, { recursive: true });
  for (const [name, text] of Object.entries(files)) fs.writeFileSync(`${dir}/${name}`, text);
  for (const group of groups) {
    fs.mkdirSync(group);
    // A v1 cpuset takes no process until it has processors and memory.
    for (const file of ['cpuset.cpus', 'cpuset.mems']) {
      if (fs.existsSync(`${group}/../${file}`))
        fs.writeFileSync(`${group}/${file}`, fs.readFileSync(`${group}/../${file}`));
    }
  }
  const log = fs.openSync(`${dir}/log`, 'w');
  const holder = spawn('sh', ['-ec', JOIN_GROUPS, 'sh', `${import.meta.dirname}/boot.sh`, ...command], {
    env: { PATH: PACKAGE_PATH, GROUPS_TO_JOIN: groups.join(' ') },
    stdio: ['ignore', log, log],
  });
  fs.closeSync(log);
  return { holder, log: () => fs.readFileSync(`${dir}/log`, 'utf8'), destroy };
}
