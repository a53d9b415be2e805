import { GiB } from '../core/units.ts';

export interface Limits {
  cpus: number;
  memoryBytes: number;
  diskBytes: number;
  /** Threads count too, as the kernel has it. */
  processes: number;
  lifetimeMs: number;
}

/** A policy with nothing left to default. A sandbox stores the one that it was made under. */
export interface Policy {
  name: string;
  tier: 'container';
  limits: Limits;
  filesystem: { root: 'writable' | 'read-only'; sudo: boolean };
}

export const DEFAULT_POLICY: Policy = {
  name: 'default',
  tier: 'container',
  limits: { cpus: 2, memoryBytes: 2 * GiB, diskBytes: 10 * GiB, processes: 1024, lifetimeMs: 24 * 3_600_000 },
  filesystem: { root: 'writable', sudo: true },
};

export function strictPolicy(base: Policy): Policy {
  return { ...base, name: 'strict', filesystem: { root: 'read-only', sudo: false } };
}

/** Why the built-in `open` policy, and all else that would reach a network, is refused. */
export const NO_NETWORK = 'sandboxes have no network in this version of Stockade';
