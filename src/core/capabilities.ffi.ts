import { tolerating } from './errors.ts';
import { libcCall } from './libc.ffi.ts';

const prctl = libcCall('prctl', 'int', 'int, long, long, long, long');
const PR = { CAPBSET_DROP: 24, SET_SECUREBITS: 28, SET_NO_NEW_PRIVS: 38 };
const SECBIT_NO_SETUID_FIXUP = 4;

/** No program that this thread starts can have any other. */
export function boundCapabilities(kept: number[]): void {
  for (let bit = 0; bit < 64; bit++) {
    if (!kept.includes(bit)) tolerating(['EINVAL'], () => prctl(PR.CAPBSET_DROP, bit, 0, 0, 0));
  }
}

export function forbidNewPrivileges(): void {
  prctl(PR.SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

/** What `spawn` starts keeps its capabilities whichever user it acts as. */
export function withStickyCapabilities<T>(spawn: () => T): T {
  prctl(PR.SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0);
  try {
    return spawn();
  } finally {
    prctl(PR.SET_SECUREBITS, 0, 0, 0, 0);
  }
}
