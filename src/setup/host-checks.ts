import { existsSync, readFileSync, type StatsFs, statfsSync } from 'node:fs';
import { release } from 'node:os';
import { StockadeError, tolerating } from '../core/errors.ts';
import { hostPaths } from '../core/host-paths.ts';
import { findCgroupLayout } from '../jailer/cgroup-layout.ts';

export interface Check {
  id: string;
  ok: boolean;
  /** Sandboxes run, but are less safe than they could be. */
  warning?: true;
  found: string;
  fix: string;
}

export const warning = (id: string, found: string, fix: string): Check => ({ id, ok: true, warning: true, found, fix });

export const readHostFile = (path: string): string =>
  tolerating(['ENOENT'], () => readFileSync(path, 'utf8').trim()) ?? '';

/** By statfs magic number. These can show one image under a different id range to each sandbox. */
const ID_MAPPING_FILESYSTEMS = new Map([
  [0xef53, 'ext4'],
  [0x58465342, 'XFS'],
  [0x9123683e, 'Btrfs'],
  [0xf2f52010, 'F2FS'],
  [0x2fc12fc1, 'ZFS'],
]);

export function libFilesystem(): StatsFs {
  return statfsSync(existsSync(hostPaths.lib) ? hostPaths.lib : '/var/lib');
}

function cgroupCheck(): Check {
  const fix = 'Boot with the cpu, memory and pids controllers on (on some boards: cgroup_enable=memory).';
  try {
    return { id: 'cgroups', ok: true, found: `v${findCgroupLayout().version}, with cpu, memory and pids`, fix };
  } catch (error) {
    return { id: 'cgroups', ok: false, found: StockadeError.from(error).message, fix };
  }
}

/** What the container tier needs of the host and set-up cannot install. It reads only, and needs no privilege. */
export function checkHost(): Check[] {
  const [major = 0, minor = 0] = release()
    .split('.')
    .map((part) => Number.parseInt(part, 10));
  const userNamespaces = Number(readHostFile('/proc/sys/user/max_user_namespaces'));
  const seccomp = /^Seccomp:/m.test(readHostFile('/proc/self/status'));
  const loop = existsSync('/dev/loop-control');
  const filesystem = ID_MAPPING_FILESYSTEMS.get(libFilesystem().type);
  return [
    {
      id: 'kernel',
      ok: (major > 5 || (major === 5 && minor >= 19)) && ['x64', 'arm64'].includes(process.arch),
      found: `Linux ${release()} on ${process.arch}`,
      fix: 'Use Linux 5.19 or later, on x86-64 or arm64.',
    },
    {
      id: 'user namespaces',
      ok: userNamespaces > 0,
      found: userNamespaces > 0 ? `up to ${userNamespaces}` : 'turned off',
      fix: 'Run: sudo sysctl user.max_user_namespaces=16384',
    },
    {
      id: 'seccomp',
      ok: seccomp,
      found: seccomp ? 'available' : 'missing',
      fix: 'Use a kernel with CONFIG_SECCOMP_FILTER.',
    },
    cgroupCheck(),
    {
      id: 'loop devices',
      ok: loop,
      found: loop ? 'available' : 'no /dev/loop-control',
      fix: 'Run: sudo modprobe loop',
    },
    {
      id: 'filesystem',
      ok: filesystem !== undefined,
      found: `${hostPaths.lib} is on ${filesystem ?? 'a filesystem with no id-mapped mounts'}`,
      fix: `Mount ext4, XFS or Btrfs at ${hostPaths.lib}.`,
    },
  ];
}

export function requireAll(checks: Check[]): void {
  const failed = checks.find((check) => !check.ok);
  if (!failed) return;
  throw new StockadeError('unsupported', `This host cannot isolate a sandbox (${failed.id}: ${failed.found})`, {
    hint: failed.fix,
  });
}
