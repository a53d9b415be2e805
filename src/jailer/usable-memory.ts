import { readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { tolerating } from '../core/errors.ts';
import { findCgroupLayout } from './cgroup-layout.ts';

/** The machine's memory or, in a container, its limit. There the top of the hierarchy is the container's own group. */
export function usableMemoryBytes(): number {
  const { version, roots } = findCgroupLayout();
  const path = `${roots.memory}/${version === 2 ? 'memory.max' : 'memory.limit_in_bytes'}`;
  return Math.min(Number(tolerating(['ENOENT'], () => readFileSync(path, 'utf8'))) || Infinity, totalmem());
}
