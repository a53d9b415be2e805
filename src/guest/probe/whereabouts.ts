import { readFileSync, readlinkSync } from 'node:fs';
import { release } from 'node:os';
import { KiB } from '../../core/units.ts';

const NAMESPACES = ['user', 'pid', 'mnt', 'net', 'ipc', 'uts', 'cgroup'];
const MAX_FILE_LENGTH = 64 * KiB;

function orNothing(read: () => string): string {
  try {
    return read();
  } catch {
    return '';
  }
}

export function textOf(path: string): string {
  return orNothing(() => readFileSync(path, 'utf8')).slice(0, MAX_FILE_LENGTH);
}

/** The host, a neighbour and the sandbox each say this of themselves, and the three are compared. */
export function whereabouts(): { release: string; bootId: string; namespaces: Record<string, string> } {
  return {
    release: release(),
    bootId: textOf('/proc/sys/kernel/random/boot_id').trim(),
    namespaces: Object.fromEntries(
      NAMESPACES.map((kind) => [kind, orNothing(() => readlinkSync(`/proc/self/ns/${kind}`))]),
    ),
  };
}
