import { maskOf, readCapabilities, setCapabilities } from '../../core/capabilities.ffi.ts';
import { tolerating } from '../../core/errors.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import { libcCall, prctl, setrlimit } from '../../core/libc.ffi.ts';
import type { Marks } from '../platform.ts';

const prlimit = libcCall('prlimit', 'int', 'int, int, void*, void*');

const PR = { SET_KEEPCAPS: 8, CAPBSET_DROP: 24 };
const RLIMIT_RSS = 5;

/** Beyond a container's: to open its raw socket, to shed these, to look into any process, and to lay mounts for `sudo`. */
const OWN = { NET_RAW: 13, SETPCAP: 8, SYS_PTRACE: 19, SYS_RESOURCE: 24, SYS_CHROOT: 18, SYS_ADMIN: 21 };

const hold = (effective: number, permitted: number): void =>
  setCapabilities(Uint32Array.of(effective, permitted, 0, 0, 0, 0));

/** No program that the agent starts gets the agent's own capabilities, even as root. */
export function shedPrivileges({ staysRoot }: { staysRoot: boolean }): void {
  for (const number of Object.values(OWN)) prctl(PR.CAPBSET_DROP, number, 0, 0, 0);
  if (staysRoot) return;
  prctl(PR.SET_KEEPCAPS, 1, 0, 0, 0);
  process.setgid?.(GUEST_USER.gid);
  process.setuid?.(GUEST_USER.uid);
  const kept = maskOf([OWN.SYS_PTRACE, OWN.SYS_RESOURCE]);
  hold(kept, kept);
}

/** Either of two capabilities would let the agent start commands past the limit. */
export function underProcessLimit<T>(spawn: () => T): T {
  const [effective = 0, permitted = 0] = readCapabilities();
  hold(effective & ~maskOf([OWN.SYS_RESOURCE, OWN.SYS_ADMIN]), permitted);
  try {
    return spawn();
  } finally {
    hold(effective, permitted);
  }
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
