import { tolerating } from '../../core/errors.ts';
import { GVISOR_AGENT_CAPABILITIES } from '../../core/gvisor-capabilities.ts';
import { libcCall, setrlimit } from '../../core/libc.ffi.ts';
import type { Marks } from '../platform.ts';

const prctl = libcCall('prctl', 'int', 'int, long, long, long, long');
const prlimit = libcCall('prlimit', 'int', 'int, int, void*, void*');

const PR_CAPBSET_DROP = 24;
const RLIMIT_RSS = 5;

/** The agent keeps them, but no program that it starts gets them, even as root. */
export function withholdCapabilities(): void {
  for (const number of Object.values(GVISOR_AGENT_CAPABILITIES)) prctl(PR_CAPBSET_DROP, number, 0, 0, 0);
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
