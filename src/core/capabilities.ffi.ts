import { tolerating } from './errors.ts';
import { libcCall, prctl } from './libc.ffi.ts';

const capget = libcCall('capget', 'int', 'void*, void*');
const capset = libcCall('capset', 'int', 'void*, void*');

const CAPABILITY_VERSION_3 = 0x2008_0522;
const PR = { CAPBSET_DROP: 24, SET_SECUREBITS: 28, SET_NO_NEW_PRIVS: 38 };
const SECBIT_NO_SETUID_FIXUP = 4;

/** This thread's effective, permitted and inheritable sets: their low halves, then their high ones. */
export function readCapabilities(): Uint32Array {
  const sets = new Uint32Array(6);
  capget(Uint32Array.of(CAPABILITY_VERSION_3, 0), sets);
  return sets;
}

export function setCapabilities(sets: Uint32Array): void {
  capset(Uint32Array.of(CAPABILITY_VERSION_3, 0), sets);
}

/** For capabilities of the low half. */
export function maskOf(capabilities: number[]): number {
  return capabilities.reduce((mask, bit) => mask | (1 << bit), 0);
}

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
