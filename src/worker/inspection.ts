import { readdirSync, readFileSync } from 'node:fs';
import { freemem } from 'node:os';
import { tolerating } from '../core/errors.ts';
import { type Controller, findCgroupLayout, groupOf } from '../jailer/cgroup-layout.ts';
import { CgroupMeter } from '../jailer/cgroup-meter.ts';
import { SHED_AT } from '../jailer/requests.ts';

/** What the host's kernel says of a sandbox. Nothing here comes from the guest. */
export interface Inspection {
  processes: HostProcess[];
  /** Null where there is no limit. */
  limits: { cpus: number | null; memoryBytes: number | null; processes: number | null; diskBytes: number };
  /** How often it has been held back for its use of the processor. */
  throttlings: number;
  /** Of all this server's sandboxes: where the jailer steps in, and how much more they can take before that. */
  shedAtBytes: number;
  spareMemoryBytes: number;
}

export interface HostProcess {
  pid: number;
  name: string;
  uids: number[];
  seccomp: boolean;
  /** `/proc/net/dev`, of its network namespace. */
  devices: string;
}

/** Undefined if it has ended. */
export function inspectProcess(pid: number): HostProcess | undefined {
  return tolerating(['ENOENT', 'ESRCH', 'EINVAL'], () => {
    const status = readFileSync(`/proc/${pid}/status`, 'utf8');
    const field = (name: string): string => new RegExp(`^${name}:\\s*(.*)$`, 'm').exec(status)?.[1] ?? '';
    return {
      pid,
      name: field('Name'),
      uids: field('Uid').split(/\s+/).map(Number),
      seccomp: field('Seccomp') === '2',
      devices: readFileSync(`/proc/${pid}/net/dev`, 'utf8'),
    };
  });
}

function pidsUnder(directory: string): number[] {
  const own = readFileSync(`${directory}/cgroup.procs`, 'utf8').split('\n').filter(Boolean).map(Number);
  const groups = readdirSync(directory, { withFileTypes: true }).filter((entry) => entry.isDirectory());
  return [...own, ...groups.flatMap(({ name }) => pidsUnder(`${directory}/${name}`))];
}

/** No limit is `max`, -1 or about 2^63. */
const limitOf = (value: number): number | null => (value > 0 && value < 2 ** 62 ? value : null);

export function inspectSlot(instance: string, slot: string, diskBytes: number, budgetBytes: number): Inspection {
  const layout = findCgroupLayout();
  const meter = new CgroupMeter(layout);
  const group = groupOf(instance, slot);
  const read = (controller: Controller, file: string): string =>
    readFileSync(`${layout.roots[controller]}${group}/${file}`, 'utf8');
  const v1 = layout.version === 1;
  const [quota, period] = v1
    ? [read('cpu', 'cpu.cfs_quota_us'), read('cpu', 'cpu.cfs_period_us')]
    : read('cpu', 'cpu.max').split(' ');
  const shedAtBytes = Math.floor(SHED_AT * budgetBytes);
  return {
    processes: pidsUnder(layout.roots.pids + group).flatMap((pid) => inspectProcess(pid) ?? []),
    limits: {
      cpus: limitOf(Number(quota) / Number(period)),
      memoryBytes: limitOf(Number(read('memory', v1 ? 'memory.limit_in_bytes' : 'memory.max'))),
      processes: limitOf(meter.processes(group).max),
      diskBytes,
    },
    throttlings: Number(/^nr_throttled (\d+)$/m.exec(read('cpu', 'cpu.stat'))?.[1] ?? 0),
    shedAtBytes,
    spareMemoryBytes: Math.min(shedAtBytes - meter.memory(groupOf(instance)).usedBytes, freemem()),
  };
}
