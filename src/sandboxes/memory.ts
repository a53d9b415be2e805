import type { Memory, SnapshotSource } from '../catalogue/template.ts';
import { StockadeError } from '../core/errors.ts';
import { formatExactBytes } from '../core/units.ts';
import type { Limits, Policy } from '../policy/policy.ts';
import { MEMORY_KEYS, type WantedMount } from './create-request.ts';
import type { SandboxRecord } from './sandbox.ts';
import { tokenHashesOf } from './session-grant.ts';

/** What a sandbox's processes are to run under. */
export interface Setting {
  policy: Policy;
  limits: Limits;
  volumes: WantedMount[];
}

/** What to do when memory cannot be stored or restored. */
export const WAYS_OUT = {
  create: `Start from its files with the metadata { "${MEMORY_KEYS.start}": "files" }, or --files-only.`,
  reset: 'Reset to its files with --files-only.',
  copy: `Copy its files with --files-only, or make the sandbox with the metadata { "${MEMORY_KEYS.copies}": "files" }.`,
  pause: (id: string) => `Pause it with keepMemory: false, or: stockade pause --files-only ${id}`,
  resume: (id: string) => `Start it from its files with onResume: 'reboot', or: stockade resume --files-only ${id}`,
};

export function mountsOf({ volumes }: Pick<SandboxRecord, 'volumes'>): SnapshotSource['volumes'] {
  return volumes.map(({ name, path, readOnly }) => ({ name, path, readOnly }));
}

export function memoryOf(record: SandboxRecord, id: string): Memory {
  const { tier, filesystem } = record.policy;
  const { cpus, memoryBytes, processes } = record.limits;
  const tokenHashes = tokenHashesOf(record.session);
  return { id, tier, filesystem, cpus, memoryBytes, processes, tokenHashes };
}

/** Stored processes keep the rights and the machine that they had, so they run only where those are the same. */
export function misfitOf(memory: Memory, { policy, limits, volumes }: Setting): string | undefined {
  const pairs = [
    ['tier', memory.tier, policy.tier],
    ['sudo', memory.filesystem.sudo, policy.filesystem.sudo],
    ['root', memory.filesystem.root, policy.filesystem.root],
    ['cpus', Math.ceil(memory.cpus), Math.ceil(limits.cpus)],
    ['memory', formatExactBytes(memory.memoryBytes), formatExactBytes(limits.memoryBytes)],
    ['processes', memory.processes, limits.processes],
    ['volumes', 'none', volumes.map(({ name }) => name).join(', ') || 'none'],
  ].filter(([, had, has]) => had !== has);
  if (pairs.length === 0) return undefined;
  const side = (index: number): string => pairs.map((pair) => `${pair[0]}: ${pair[index]}`).join(' and ');
  return `it was taken with ${side(1)}, and under the policy "${policy.name}" this sandbox has ${side(2)}`;
}

/** For memory that could not be stored. The cause may end with a hint of its own. */
export function refusal(outcome: string, cause: StockadeError, hint: string): StockadeError {
  return new StockadeError(cause.code, `${outcome}. ${cause.message.replace(/\.$/, '')}`, { hint, cause });
}

export function isUnusable(error: unknown): error is StockadeError {
  return error instanceof StockadeError && error.code === 'memory_unusable';
}

/** For a `catch`. The worker says what differs, and only the caller knows the way out. */
export function withWayOut(hint: string): (error: unknown) => never {
  return (error) => {
    throw isUnusable(error) ? new StockadeError(error.code, error.message, { hint, cause: error }) : error;
  };
}
