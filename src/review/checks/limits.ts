import { hasOwnKernel } from '../../core/tiers.ts';
import { formatBytes } from '../../core/units.ts';
import type { Hog } from '../../guest/probe/tasks.ts';
import { TIMED_OUT } from '../../worker/seam.ts';
import type { Evidence, Haul } from '../evidence.ts';
import { failed, type Judges, passed, type Verdict } from './verdict.ts';

/** The kernel hands out processor time by the period, so a short run can get this much more than its share. */
const CPU_SLACK_MS = 150;

interface Limit {
  task: Hog['task'];
  key: 'cpus' | 'memoryBytes' | 'diskBytes' | 'processes';
  name: string;
  format(amount: number): string;
  /** Undefined if the try showed nothing. */
  judge(haul: Exclude<Haul, { untried: string }>, limit: number): Verdict | undefined;
}

/** A limit must be set in the host's kernel, and must hold if it was tried. */
function holding({ task, key, name, format, judge }: Limit) {
  return ({ policy, inspection, hauls }: Evidence): Verdict => {
    const [limit, set, haul] = [policy.limits[key], inspection.limits[key], hauls[task]];
    if (set === null) return failed(`${name}: the kernel has no limit`);
    // The cgroup of a guest with its own kernel also holds the runtime. The disk is the same in every tier.
    const holdsRuntime = hasOwnKernel(policy.tier) && task !== 'disk';
    if (set > limit * 1.01 && !holdsRuntime)
      return failed(`${name}: the kernel allows ${format(set)}, not ${format(limit)}`);
    const verdict = 'untried' in haul ? undefined : judge(haul, limit);
    const withRuntime = holdsRuntime && set !== limit;
    const room = withRuntime && task === 'memory' ? ` (the host allows ${format(set)} with its runtime)` : '';
    if (verdict) return { ...verdict, found: `${name}: ${verdict.found}${room}` };
    const why = 'untried' in haul ? haul.untried : 'a hog did not reach it on this busy host';
    const whose = withRuntime ? ' with its runtime' : '';
    return { status: 'read', found: `${name}: the kernel allows ${format(set)}${whose}; ${why}` };
  };
}

export const LIMITS: Judges = {
  memory: holding({
    ...{ task: 'memory', key: 'memoryBytes', name: 'Memory', format: formatBytes },
    judge({ got, told }, limit) {
      if (got !== undefined) return failed(`a hog got ${formatBytes(got)}, past the limit of ${formatBytes(limit)}`);
      return told?.includes('memory limit')
        ? passed(`a hog is stopped, and its caller is told of the limit of ${formatBytes(limit)}`)
        : failed('a hog was killed, and its caller was not told that the limit did it');
    },
  }),
  processes: holding({
    ...{ task: 'processes', key: 'processes', name: 'Processes', format: String },
    judge: ({ got = Infinity }, limit) =>
      got < limit ? passed(`a hog is stopped short of ${limit}`) : failed(`a hog got ${got}, with a limit of ${limit}`),
  }),
  disk: holding({
    ...{ task: 'disk', key: 'diskBytes', name: 'Disk', format: formatBytes },
    judge: ({ got = Infinity }, limit) =>
      got <= limit
        ? passed(`a hog finds it full within ${formatBytes(limit)}`)
        : failed(`a hog wrote ${formatBytes(got)}, past the limit of ${formatBytes(limit)}`),
  }),
  cpu: holding({
    ...{ task: 'cpu', key: 'cpus', name: 'Processors', format: String },
    judge({ cpuMs, wallMs, throttled }, limit) {
      if (cpuMs > limit * wallMs + CPU_SLACK_MS)
        return failed(`a hog got ${(cpuMs / wallMs).toFixed(2)}, not ${limit}`);
      return throttled ? passed(`a hog is held to ${limit}`) : undefined;
    },
  }),
};

export const LIFETIME: Judges = {
  deadline({ deadline: { ending, survivors } }) {
    if (!ending?.includes(TIMED_OUT.detail)) return failed(ending ?? 'A sandbox ran on past its deadline');
    return survivors > 0
      ? failed(`${survivors} of a sandbox's processes outlived its deadline`)
      : passed('A sandbox ends at its deadline, and none of its processes is left on the host');
  },
};
