import { openSync, readFileSync, readSync, writeFileSync, writeSync } from 'node:fs';
import { ioctl, libcCall } from '../../core/libc.ffi.ts';
import { PREPARED } from '../../core/microvm-briefing.ts';
import { KiB, MiB } from '../../core/units.ts';

const clockSettime = libcCall('clock_settime', 'int', 'int, void*');
const sync = libcCall('sync', 'int', '');

const CLOCK_REALTIME = 0;
const RNDRESEEDCRNG = 0x5207;
/** What the cgroup leaves to the kernel, so that its limit is met before the machine's. */
const KERNEL_RESERVE_BYTES = 16 * MiB;
const DROP = { inodes: '2', all: '3' };

/** The guest kernel's controls. They are opened before the root changes, since there they are read-only. */
export class Kernel {
  readonly #random = openSync('/dev/urandom', 'w');
  readonly #dropCaches = openSync('/proc/sys/vm/drop_caches', 'w');
  readonly #inodeCount = openSync('/proc/sys/fs/inode-nr', 'r');
  readonly #processLimit = openSync(`${PREPARED.cgroup}/pids.max`, 'w');
  readonly #freezer = openSync(`${PREPARED.cgroup}/cgroup.freeze`, 'w');
  readonly #members = {
    inside: openSync(`${PREPARED.cgroup}/cgroup.procs`, 'w'),
    outside: openSync(`${PREPARED.cgroup}/../cgroup.procs`, 'w'),
  };
  readonly #events = {
    memory: openSync(`${PREPARED.cgroup}/memory.events`, 'r'),
    processes: openSync(`${PREPARED.cgroup}/pids.events`, 'r'),
  };
  readonly #text = Buffer.alloc(256);
  #holding = false;

  /** What the agent has in memory by now is charged outside the group, and so no hog can have it evicted. */
  joinCgroup(): void {
    const freeBytes = Number(/^MemFree: +(\d+)/m.exec(readFileSync('/proc/meminfo', 'utf8'))?.[1]) * KiB;
    writeFileSync(`${PREPARED.cgroup}/memory.max`, String(freeBytes - KERNEL_RESERVE_BYTES));
    writeSync(this.#members.inside, '0', 0);
  }

  /** Freezes all but the agent, which meanwhile is outside their limits and so must start nothing. */
  holdPrograms(holding: boolean): void {
    if (holding === this.#holding) return;
    if (holding) writeSync(this.#members.outside, '0', 0);
    writeSync(this.#freezer, holding ? '1' : '0', 0);
    if (!holding) writeSync(this.#members.inside, '0', 0);
    this.#holding = holding;
  }

  limitProcesses(count: number): void {
    writeSync(this.#processLimit, String(count), 0);
  }

  /** Writing only stirs the pool, which the generator would not draw on for up to a minute. */
  reseed(entropy: Buffer): void {
    writeSync(this.#random, entropy);
    ioctl(this.#random, RNDRESEEDCRNG, null);
  }

  setTime(nowMs: number): void {
    clockSettime(
      CLOCK_REALTIME,
      BigInt64Array.of(BigInt(Math.floor(nowMs / 1000)), BigInt(Math.floor(nowMs % 1000) * 1e6)),
    );
  }

  /** Hands the host what is in shared mappings, and frees the cache, which stored memory then need not hold. */
  flush(): void {
    sync();
    writeSync(this.#dropCaches, DROP.all, 0);
  }

  /** The result names a limit that has been met since. */
  watchLimits(): () => 'memory' | 'processes' | undefined {
    const count = () => ({
      memory: this.#read(this.#events.memory, /^oom_kill (\d+)/m),
      processes: this.#read(this.#events.processes, /^max (\d+)/m),
    });
    const before = count();
    return () => {
      const now = count();
      return (['memory', 'processes'] as const).find((limit) => now[limit] > before[limit]);
    };
  }

  countInodes(): number {
    return this.#read(this.#inodeCount, /^(\d+)/);
  }

  dropInodes(): void {
    writeSync(this.#dropCaches, DROP.inodes, 0);
  }

  #read(fd: number, field: RegExp): number {
    const length = readSync(fd, this.#text, 0, this.#text.length, 0);
    return Number(field.exec(this.#text.toString('latin1', 0, length))?.[1]);
  }
}
