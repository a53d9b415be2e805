import { readFileSync } from 'node:fs';
import type { CgroupLayout, Controller } from './cgroup-layout.ts';

/** Reads what a group uses. These files are readable by all, so the server needs no help from root. */
export class CgroupMeter {
  readonly #layout: CgroupLayout;

  constructor(layout: CgroupLayout) {
    this.#layout = layout;
  }

  /** `usedBytes` leaves out the file cache, which the kernel can take back. */
  memory(group: string): { usedBytes: number; cacheBytes: number } {
    const v1 = this.#layout.version === 1;
    const charged = Number(this.#read('memory', group, v1 ? 'memory.usage_in_bytes' : 'memory.current'));
    const stat = this.#read('memory', group, 'memory.stat');
    const prefix = v1 ? 'total_' : '';
    const cacheBytes = field(stat, `${prefix}active_file`) + field(stat, `${prefix}inactive_file`);
    return { usedBytes: Math.max(charged - cacheBytes, 0), cacheBytes };
  }

  peakMemoryBytes(group: string): number {
    return Number(
      this.#read('memory', group, this.#layout.version === 1 ? 'memory.max_usage_in_bytes' : 'memory.peak'),
    );
  }

  cpuMs(group: string): number {
    if (this.#layout.version === 1) return Number(this.#read('cpuacct', group, 'cpuacct.usage')) / 1e6;
    return field(this.#read('cpu', group, 'cpu.stat'), 'usage_usec') / 1e3;
  }

  processes(group: string): { current: number; max: number } {
    const max = Number(this.#read('pids', group, 'pids.max'));
    return { current: Number(this.#read('pids', group, 'pids.current')), max: Number.isNaN(max) ? Infinity : max };
  }

  memoryKills(group: string): number {
    const file = this.#layout.version === 1 ? 'memory.oom_control' : 'memory.events';
    return field(this.#read('memory', group, file), 'oom_kill');
  }

  /** Whose limit has made the kernel kill in the group, if one has: its own, or that of a group above it. */
  killingLimit(group: string): 'own' | 'above' | undefined {
    if (this.memoryKills(group) === 0) return undefined;
    if (this.#layout.version === 2)
      return field(this.#read('memory', group, 'memory.events'), 'oom') > 0 ? 'own' : 'above';
    const limitBytes = Number(this.#read('memory', group, 'memory.limit_in_bytes'));
    return this.peakMemoryBytes(group) > 0.95 * limitBytes ? 'own' : 'above';
  }

  refusedForks(group: string): number {
    return field(this.#read('pids', group, 'pids.events'), 'max');
  }

  #read(controller: Controller, group: string, file: string): string {
    return readFileSync(`${this.#layout.roots[controller]}${group}/${file}`, 'utf8');
  }
}

function field(text: string, name: string): number {
  return Number(new RegExp(`^${name} (\\d+)$`, 'm').exec(text)?.[1] ?? 0);
}
