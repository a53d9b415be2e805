import { writeFileSync } from 'node:fs';
import { tolerating } from '../../core/errors.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import { libcCall, setrlimit } from '../../core/libc.ffi.ts';
import type { Marks } from '../platform.ts';

const prctl = libcCall('prctl', 'int', 'int, long, long, long, long');
const prlimit = libcCall('prlimit', 'int', 'int, int, void*, void*');
const capset = libcCall('capset', 'int', 'void*, void*');
const umount = libcCall('umount2', 'int', 'str, int');

const PR = { SET_KEEPCAPS: 8, CAPBSET_DROP: 24 };
const CAPABILITY_VERSION_3 = 0x2008_0522;
const RLIMIT_RSS = 5;
const MNT_DETACH = 2;

/** To capture traffic again after a restore, to look into any process, and to keep all these from commands. */
const KEPT = { NET_ADMIN: 12, NET_RAW: 13, SYS_PTRACE: 19, SYS_RESOURCE: 24, SETPCAP: 8 };
/** An agent that stays root keeps these too, to lay its `sudo` over the image's. */
const FOR_MOUNTS = { SYS_CHROOT: 18, SYS_ADMIN: 21 };

/** The host's limit on tasks would end the sentry, so the guest must meet one of its own first, that root cannot lift. */
export function limitProcesses(count: number): void {
  writeFileSync('/sys/fs/cgroup/pids/pids.max', String(count));
  umount('/sys/fs/cgroup', MNT_DETACH);
}

/** No program that the agent starts gets its capabilities, even as root. */
export function shedPrivileges({ staysRoot }: { staysRoot: boolean }): void {
  if (!staysRoot) {
    prctl(PR.SET_KEEPCAPS, 1, 0, 0, 0);
    process.setgid?.(GUEST_USER.gid);
    process.setuid?.(GUEST_USER.uid);
    const kept = Object.values(KEPT).reduce((set, number) => set | (1 << number), 0);
    capset(Uint32Array.of(CAPABILITY_VERSION_3, 0), Uint32Array.of(kept, kept, 0, 0, 0, 0));
  }
  // Last, since gVisor's capset drops NET_RAW when that is out of bounds.
  for (const number of Object.values({ ...KEPT, ...FOR_MOUNTS })) prctl(PR.CAPBSET_DROP, number, 0, 0, 0);
}

/** gVisor lets nobody set RLIMIT_LOCKS, and has no /proc/PID/limits. It enforces RLIMIT_RSS no more than Linux does. */
export const RSS_MARKS: Marks = {
  set: (mark) => void setrlimit(RLIMIT_RSS, BigUint64Array.of(BigInt(mark), BigInt(mark))),
  of(pid) {
    const limits = new BigUint64Array(2);
    const found = tolerating(['ESRCH'], () => prlimit(pid, RLIMIT_RSS, null, limits));
    return found === undefined ? Number.NaN : Number(limits[1]);
  },
};
