import { GUEST_BUNDLE } from '../../core/host-paths.ts';
import { bundledProcess, ROOT_CAPABILITIES, SEALED } from '../oci-spec.ts';
import type { Launch } from '../runtime.ts';

/** The same in every slot, since a checkpoint knows its mounts, descriptors and cgroups by this name. */
export const CONTAINER_ID = 'sandbox';

/** They count in the sentry's kernel only. The agent says what each is for, and passes none of them on. */
const AGENT_CAPABILITIES = ['NET_RAW', 'SYS_PTRACE', 'SYS_RESOURCE', 'SYS_ADMIN', 'SYS_CHROOT', 'SETPCAP'];

/** What the sentry shows its guest. None of it guards the host: what is read-only is so in the host's own mounts. */
export function guestSpec({ shape, limits, stage, guestBundle }: Launch) {
  const rootfs = `${stage}/rootfs`;
  const capabilities = [...ROOT_CAPABILITIES, ...AGENT_CAPABILITIES].map((name) => `CAP_${name}`);
  return {
    ociVersion: '1.0.2',
    hostname: 'sandbox',
    root: { path: rootfs },
    process: {
      ...bundledProcess('agent.cjs', 'gvisor', shape.sudo ? 'root' : 'user'),
      user: { uid: 0, gid: 0 },
      // The host's limit on tasks would end the sentry, so a guest meets this first. gVisor's own cgroup misses most forks.
      rlimits: [{ type: 'RLIMIT_NPROC', soft: limits.processes, hard: limits.processes }],
      capabilities: { bounding: capabilities, permitted: capabilities, effective: capabilities },
    },
    mounts: [
      {
        destination: '/dev/shm',
        type: 'tmpfs',
        source: 'shm',
        options: [...SEALED, 'mode=1777', `size=${shape.sharedMemoryBytes}`],
      },
      // Unless something is named here, gVisor covers /tmp with a tmpfs. It skips a type that it does not know.
      { destination: '/tmp', type: 'unmounted', source: 'none', options: [] },
      { destination: GUEST_BUNDLE, type: 'bind', source: guestBundle, options: ['bind', 'ro'] },
      // They are in the root already, but the sentry caches that, and others can change a volume.
      ...shape.volumes.map(({ path, readOnly }) => ({
        ...{ destination: path, type: 'bind', source: rootfs + path },
        options: ['bind', readOnly ? 'ro' : 'rw'],
      })),
    ],
    // The bundle never changes, so it may be cached like the root.
    annotations: {
      'dev.gvisor.spec.mount.bundle.source': guestBundle,
      'dev.gvisor.spec.mount.bundle.type': 'bind',
      'dev.gvisor.spec.mount.bundle.share': 'container',
    },
    linux: {},
  };
}
