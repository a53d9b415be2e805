import { KiB, MiB } from '../core/units.ts';
import type { Hog } from '../guest/probe/tasks.ts';
import type { Limits } from '../policy/policy.ts';
import type { Commands } from '../sandboxes/commands.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import type { Inspection } from '../worker/inspection.ts';
import type { Worker } from '../worker/seam.ts';
import { type Evidence, type Haul, haulSchema } from './evidence.ts';
import { noAnswer, probe } from './probe.ts';

const MOST = { memoryBytes: 256 * MiB, diskBytes: 256 * MiB, processes: 1024 };
const THREAD_BYTES = 64 * KiB;
const SPIN_MS = 400;
const TOO_LARGE = 'too large to try';

/** How much to ask for: a little more than the limit. Or else why it is not tried. */
export function amountsFor(limits: Limits, seen: Inspection): Record<Hog['task'], number | string> {
  const { cpus, memoryBytes, diskBytes, processes } = limits;
  // A runtime gets room of its own on top, and under gVisor a guest can take what that leaves.
  const wantedBytes = Math.min(seen.limits.memoryBytes ?? memoryBytes, 2 * MOST.memoryBytes) + 16 * MiB;
  // Near the host's limit, the jailer would take the memory from whoever holds the most.
  const memory = 2 * wantedBytes > seen.spareMemoryBytes ? 'the host has too little to spare' : wantedBytes;
  return {
    processes: processes > Math.min(MOST.processes, memoryBytes / 2 / THREAD_BYTES) ? TOO_LARGE : processes + 1,
    cpu: cpus > 0.5 ? TOO_LARGE : SPIN_MS,
    disk: diskBytes > MOST.diskBytes ? TOO_LARGE : diskBytes + MiB,
    memory: memoryBytes > MOST.memoryBytes ? TOO_LARGE : memory,
  };
}

interface Parts {
  commands: Commands;
  worker: Worker;
}

async function haul({ commands, worker }: Parts, bench: Workbench, task: Hog): Promise<Haul> {
  const { sandbox } = bench;
  const meters = async () => {
    const [{ cpuMs }, { throttlings }] = await Promise.all([worker.usage(sandbox.ref), worker.inspect(sandbox.ref)]);
    return { cpuMs, throttlings };
  };
  const since = performance.now();
  const before = await meters();
  const probed = await probe(commands, bench, task, haulSchema).catch((error: unknown) =>
    task.task === 'memory' && sandbox.gone ? undefined : Promise.reject(error),
  );
  const { signal, timedOut, limit } = probed?.end ?? {};
  const wasStopped = task.task === 'memory' && (timedOut ? limit : signal);
  if (probed && !probed.seen && !wasStopped) throw noAnswer(probed);
  const after = task.task === 'cpu' ? await meters() : before;
  return {
    got: probed?.seen?.got,
    told: limit ?? sandbox.gone?.message,
    wallMs: performance.now() - since,
    cpuMs: after.cpuMs - before.cpuMs,
    throttled: after.throttlings > before.throttlings,
  };
}

/** Runs into each limit that is small enough. Memory comes last, since it may end the whole sandbox. */
export async function runIntoLimits(parts: Parts, bench: Workbench, seen: Inspection): Promise<Evidence['hauls']> {
  const amounts = amountsFor(bench.sandbox.record.limits, seen);
  const run = async (task: Hog['task']): Promise<Haul> => {
    const most = amounts[task];
    return typeof most === 'string' ? { untried: most } : haul(parts, bench, { task, most });
  };
  return {
    processes: await run('processes'),
    cpu: await run('cpu'),
    disk: await run('disk'),
    memory: await run('memory'),
  };
}
