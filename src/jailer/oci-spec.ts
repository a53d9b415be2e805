import { ROOT_CAPABILITIES as CAPABILITY_NUMBERS } from '../core/capabilities.ts';
import { GUEST_BUNDLE, GUEST_USER } from '../core/host-paths.ts';
import { IDS_PER_RANGE } from './process.ffi.ts';
import type { SlotShape } from './requests.ts';
import { SECCOMP_PROFILE } from './seccomp.ts';

/** They count inside the sandbox's user namespace only. */
export const ROOT_CAPABILITIES = Object.keys(CAPABILITY_NUMBERS);

/** These describe the host, or what other sandboxes are doing. */
const MASKED_IN_PROC = `acpi asound bus cmdline config.gz diskstats driver fs interrupts iomem ioports irq kallsyms kcore
  key-users keys kmsg latency_stats mdstat modules partitions pressure sched_debug schedstat scsi slabinfo softirqs swaps
  sysrq-trigger timer_list timer_stats vmallocinfo`;
export const MASKED_PATHS = MASKED_IN_PROC.split(/\s+/).map((name) => `/proc/${name}`);

export const SEALED = ['nosuid', 'nodev', 'noexec'];

export interface SpecInput {
  shape: SlotShape;
  rootfs: string;
  cgroup: string;
  idBase: number;
  userNamespacePath: string;
  guestBundle: string;
  /** Stands in for sysfs, which would show the host's hardware and the disks of neighbours. */
  sysDir: string;
}

/** Runs a script of the guest bundle with the bundle's own Node, which needs nothing of the root. */
export function bundledProcess(script: string, ...args: string[]): { args: string[]; env: string[]; cwd: string } {
  return {
    args: [
      ...[`${GUEST_BUNDLE}/lib/ld.so`, '--library-path', `${GUEST_BUNDLE}/lib`, `${GUEST_BUNDLE}/bin/node`],
      ...['--v8-pool-size=1', '--openssl-config=/dev/null', `${GUEST_BUNDLE}/${script}`, ...args],
    ],
    env: ['UV_THREADPOOL_SIZE=1', 'UV_USE_IO_URING=0', 'MALLOC_ARENA_MAX=1', 'HOME=/'],
    cwd: '/',
  };
}

export function ociSpec({ shape, idBase, ...input }: SpecInput): object {
  // Without sudo even the agent is the ordinary user, so there is no root inside for anything to become.
  const capabilities = shape.sudo ? ROOT_CAPABILITIES.map((name) => `CAP_${name}`) : [];
  const idMappings = [{ containerID: 0, hostID: idBase, size: IDS_PER_RANGE }];
  return {
    ociVersion: '1.0.2',
    hostname: 'sandbox',
    root: { path: input.rootfs },
    process: {
      ...bundledProcess('agent.cjs'),
      user: shape.sudo ? { uid: 0, gid: 0 } : { uid: GUEST_USER.uid, gid: GUEST_USER.gid },
      noNewPrivileges: !shape.sudo,
      capabilities: { bounding: capabilities, permitted: capabilities, effective: capabilities },
    },
    mounts: [
      { destination: '/proc', type: 'proc', source: 'proc', options: SEALED },
      {
        destination: '/dev',
        type: 'tmpfs',
        source: 'tmpfs',
        options: ['nosuid', 'mode=755', 'size=64k', 'nr_inodes=256'],
      },
      {
        destination: '/dev/pts',
        type: 'devpts',
        source: 'devpts',
        options: ['nosuid', 'noexec', 'newinstance', 'ptmxmode=0666', 'mode=0620', 'gid=5', 'max=64'],
      },
      {
        destination: '/dev/shm',
        type: 'tmpfs',
        source: 'shm',
        options: [...SEALED, 'mode=1777', `size=${shape.sharedMemoryBytes}`, 'nr_inodes=4096'],
      },
      { destination: '/sys', type: 'bind', source: input.sysDir, options: ['bind', 'ro', ...SEALED] },
      // Runtimes size their heaps and thread pools from their own group's limits.
      { destination: '/sys/fs/cgroup', type: 'cgroup', source: 'cgroup', options: ['ro', ...SEALED] },
      {
        destination: GUEST_BUNDLE,
        type: 'bind',
        source: input.guestBundle,
        options: ['bind', 'ro', 'nosuid', 'nodev'],
      },
    ],
    linux: {
      // The IPC and network namespaces are inherited: see `inNewNamespaces`.
      namespaces: [
        { type: 'user', path: input.userNamespacePath },
        ...['pid', 'mount', 'uts', 'cgroup'].map((type) => ({ type })),
      ],
      uidMappings: idMappings,
      gidMappings: idMappings,
      cgroupsPath: input.cgroup,
      maskedPaths: MASKED_PATHS,
      // Under cgroup v1 the second is a tmpfs of any size.
      readonlyPaths: ['/proc/sys', '/sys/fs/cgroup'],
      seccomp: SECCOMP_PROFILE,
    },
  };
}
