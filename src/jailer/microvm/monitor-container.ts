import * as fs from 'node:fs';
import { GUEST_BUNDLE } from '../../core/host-paths.ts';
import { SHARE } from '../../core/microvm-briefing.ts';
import { listenFor } from '../listener.ffi.ts';
import { bundledProcess, MASKED_PATHS } from '../oci-spec.ts';
import { IDS_PER_RANGE, inNewNamespaces } from '../process.ffi.ts';
import { startContainer } from '../runc.ts';
import type { Launch } from '../runtime.ts';
import { SECCOMP_PROFILE } from '../seccomp.ts';
import type { MonitorClient } from './monitor-client.ts';
import { DONATIONS, type Donation } from './monitor-protocol.ts';

/** For virtiofsd, which gives up the last two once it is inside the share. The monitor gives up all, and QEMU gets none. */
const CAPABILITIES = [
  'CHOWN',
  'DAC_OVERRIDE',
  'FOWNER',
  'FSETID',
  'SETGID',
  'SETUID',
  'SETFCAP',
  'SETPCAP',
  'SYS_CHROOT',
].map((name) => `CAP_${name}`);

export interface MonitorLaunch {
  launch: Launch;
  client: MonitorClient;
  /** The tree that set-up has unpacked. */
  runtimeRoot: string;
  /** Without it the guest has no root. */
  rootfs?: string;
  fds: Partial<Record<Donation, number>>;
}

function mountsOf({ launch, runtimeRoot, rootfs }: MonitorLaunch) {
  const readOnly = (destination: string, source: string) => ({
    ...{ destination, source, type: 'bind' },
    options: ['bind', 'ro', 'nosuid', 'nodev'],
  });
  const made = (destination: string, type: string, ...options: string[]) => ({
    ...{ destination, source: type, type },
    options: ['nosuid', 'noexec', ...options],
  });
  return [
    made('/proc', 'proc', 'nodev', 'hidepid=2'),
    made('/dev', 'tmpfs', 'mode=755', 'size=64k'),
    made('/run', 'tmpfs', 'nodev', 'mode=755', 'size=64m'),
    readOnly('/usr', `${runtimeRoot}/usr`),
    readOnly('/boot', `${runtimeRoot}/boot`),
    readOnly(GUEST_BUNDLE, launch.guestBundle),
    readOnly(SHARE.bundle, launch.guestBundle),
    readOnly(`${SHARE.top}/runtime`, runtimeRoot),
    // With no further option, each mount under it keeps its own flags.
    ...(rootfs ? [{ destination: SHARE.root, source: rootfs, type: 'bind', options: ['rbind'] }] : []),
  ];
}

/** Starts the one container of a microVM, and gives the host's pid of its monitor. */
export async function startMonitor(request: MonitorLaunch): Promise<number> {
  const { slot, stage, idBase, cgroup } = request.launch;
  const bundleDir = fs.mkdtempSync(`${stage}/monitor-`);
  fs.chmodSync(bundleDir, 0o711);
  const root = `${bundleDir}/root`;
  const mounts = mountsOf(request);
  for (const { destination } of mounts) fs.mkdirSync(root + destination, { recursive: true });
  for (const name of ['lib', 'lib64']) fs.symlinkSync(`usr/${name}`, `${root}/${name}`);
  // This is what keeps the guest's files from QEMU.
  fs.chownSync(root + SHARE.top, idBase, idBase);
  fs.chmodSync(root + SHARE.top, 0o700);

  const idMappings = [{ containerID: 0, hostID: idBase, size: IDS_PER_RANGE }];
  const spec = {
    ociVersion: '1.0.2',
    hostname: 'microvm',
    root: { path: root, readonly: true },
    process: {
      ...bundledProcess('monitor.cjs'),
      user: { uid: 0, gid: 0 },
      noNewPrivileges: true,
      capabilities: { bounding: CAPABILITIES, permitted: CAPABILITIES, effective: CAPABILITIES },
    },
    mounts,
    linux: {
      namespaces: [
        { type: 'user', path: `${stage}/userns` },
        ...['pid', 'mount', 'uts', 'cgroup'].map((type) => ({ type })),
      ],
      ...{ uidMappings: idMappings, gidMappings: idMappings, cgroupsPath: cgroup, seccomp: SECCOMP_PROFILE },
      ...{ maskedPaths: MASKED_PATHS, readonlyPaths: ['/proc/sys'] },
    },
  };
  const { requests, memoryOut } = request.client.sockets;
  const own = {
    requests: listenFor(0, requests),
    memoryOut: listenFor(0, memoryOut),
    nothing: fs.openSync('/dev/null', 'r+'),
  };
  const fds: Partial<Record<Donation, number>> = { ...request.fds, ...own };
  const sockets = DONATIONS.map((name) => fds[name] ?? own.nothing);
  try {
    return await inNewNamespaces(() =>
      startContainer({ id: slot, stateDir: `${bundleDir}/state`, bundleDir, spec, sockets }),
    );
  } finally {
    // A call to a monitor that has ended must fail, and not wait in the queue of a listener.
    for (const fd of Object.values(own)) fs.closeSync(fd);
  }
}
