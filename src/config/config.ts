import { GiB } from '../core/units.ts';
import type { Policy } from '../policy/policy.ts';

export interface HostSettings {
  /** What all of this server's sandboxes may use together. Unset: the host's memory less the reserve. */
  memoryBytes: number | undefined;
  reserve: { memoryBytes: number; diskBytes: number };
  maxSandboxes: number;
  /** Creates that wait for room on a full host. */
  queue: { size: number; waitMs: number };
}

/** The operator's file, with nothing left to default. It is plain data. */
export interface Config {
  /** Where it was read from, or would be. */
  path: string;
  defaultPolicy: string;
  policies: Policy[];
  pools: { template: string; policy: string; size: number }[];
  host: HostSettings;
}

export const DEFAULT_DISK_RESERVE_BYTES = 2 * GiB;

export const BUILT_IN_TEMPLATES = ['base'];
