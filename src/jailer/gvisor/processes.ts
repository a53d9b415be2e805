import { type ChildProcess, spawn } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import type { CgroupLayout } from '../cgroup-layout.ts';
import { inNewNamespaces } from '../process.ffi.ts';

/**
 * Without directfs the sentry can open no file at all, and holds no capability. Only the gofer can, and no guest code
 * runs there. Raw sockets are those of the sentry's own network, where the agent needs one to load its rules. With
 * exclusive access the sentry would cache a size for each name of a file, and hard links would disagree.
 */
export const RUNSC_FLAGS = [
  '--platform=systrap',
  '--network=none',
  '--overlay2=none',
  '--directfs=false',
  '--file-access=shared',
  '--net-raw',
];

const JOIN_AND_RUN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"';

/**
 * A stub that has done a task for the sentry spins until the sentry is asleep. So if waking it could take the processor
 * from the sentry, it would spin its whole turn away. Under this policy a thread that wakes takes nobody's.
 */
const WITHOUT_PREEMPTING = ['chrt', '--batch', '0'];

export interface Confinement {
  runsc: string;
  /** By writing to each, a process joins the slot's cgroup. */
  memberships: string[];
  userNamespacePath: string;
  cpus: number;
}

/** A descriptor, as a flag that names it. Without a name it is only held open. */
export type Donation = [flag: string | undefined, fd: number | 'pipe', suffix?: string];

export function membershipsOf({ version, roots, all }: CgroupLayout, group: string): string[] {
  const used = new Set([...Object.values(roots), ...all.filter((root) => root.endsWith('/freezer'))]);
  for (const root of used) mkdirSync(root + group, { recursive: true });
  // Moving one thread takes no global lock, and a shell has only one.
  return [...used].map((root) => `${root}${group}/${version === 1 ? 'tasks' : 'cgroup.procs'}`);
}

/**
 * Starts one of gVisor's two processes as `runsc create` would, but in the slot's cgroup and user namespace before runsc
 * is even loaded. So runsc never runs as the host's root. It then moves itself into an empty root, and drops what it can.
 */
export function startRunsc(
  { runsc, memberships, userNamespacePath, cpus }: Confinement,
  [command, ...flags]: string[],
  donations: Donation[],
  operands: string[] = [],
): ChildProcess {
  const named = donations.flatMap(([flag, , suffix = ''], index) => (flag ? `--${flag}=${3 + index}${suffix}` : []));
  const args = [
    ...['-c', JOIN_AND_RUN, 'sh', ...memberships, '--'],
    ...WITHOUT_PREEMPTING,
    ...['nsenter', `--user=${userNamespacePath}`, 'unshare', '--mount', '--uts'],
    ...[runsc, ...RUNSC_FLAGS, command as string, ...flags, ...named, ...operands],
  ];
  return inNewNamespaces(
    () =>
      spawn('/bin/sh', args, {
        env: { PATH: '/usr/sbin:/usr/bin:/sbin:/bin', GOMAXPROCS: String(cpus) },
        cwd: '/',
        detached: true,
        stdio: ['ignore', 'ignore', 'pipe', ...donations.map(([, fd]) => fd)],
      }),
    { pids: true },
  );
}
