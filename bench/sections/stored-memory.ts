import { mkdirSync, rmSync } from 'node:fs';
import { instancePaths } from '../../src/core/host-paths.ts';
import type { BareRuntime } from '../bare/machine.ts';
import type { Command } from '../image.ts';
import { MB } from '../process-memory.ts';
import { execute } from '../program.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Plan, type Sampler, timed } from '../sampling.ts';
import { runChecked } from '../side.ts';
import type { Stockade } from '../stockade.ts';

/** Random bytes, so that neither side gains by leaving pages out. */
export const holder = (mebibytes: number): Command => ({
  text: `setsid --fork perl -e 'open F, "/dev/urandom"; sysread F, $held[$_], 1 << 20 for 1 .. ${mebibytes};
    $0 = "holder"; sleep' </dev/null >/dev/null 2>&1; until pgrep -xf holder >/dev/null; do sleep 0.1; done`,
  prints: '',
});
export const STILL_HELD: Command = { text: 'pgrep -cxf holder', prints: '1\n' };

async function evict(directory: string): Promise<void> {
  const each = ['-exec', 'sync', '{}', ';', '-exec', 'dd', 'if={}', 'iflag=nocache', 'count=0', 'status=none', ';'];
  await execute('find', [directory, '-type', 'f', ...each]);
}

async function bytesIn(directory: string): Promise<number> {
  return Number.parseInt(await execute('du', ['--summarize', '--block-size=1', directory]), 10);
}

export interface Contest {
  /** Begins each row. */
  label: string;
  stockade: Stockade;
  bare: BareRuntime;
  /** Of the bare runtime, in the rows. */
  name: string;
  scratch: string;
  heldMiB: number;
  maxRatio?: number;
  /** Whether resumes are also measured with nothing of the memory in the host's cache. */
  uncached: boolean;
}

/** Pauses, resumes and forks of a guest in which a process holds some memory. It must be there afterwards. */
export async function measureStoredMemory(contest: Contest, plan: Plan): Promise<Row[]> {
  const { label, stockade, bare, name, heldMiB, maxRatio } = contest;
  const [ourFiles, theirFiles] = [
    `${instancePaths(stockade.instance).store}/memories`,
    `${contest.scratch}/checkpoint`,
  ];
  const [box, booted] = await Promise.all([stockade.create(), bare.boot()]);
  let guest = booted;
  await Promise.all([box, guest].map((side) => runChecked(side, holder(heldMiB))));
  const emptyTheirs = (): void => {
    rmSync(theirFiles, { recursive: true, force: true });
    mkdirSync(theirFiles);
  };
  const atRest = (slots: number) => stockade.waitFor('rest', (activity) => activity.slots.length === slots);

  const pauses = { ours: [] as number[], theirs: [] as number[] };
  const sizes = { ours: 0, theirs: 0 };
  const resumes = (isCached: boolean): Record<'ours' | 'theirs', Sampler> => ({
    async ours() {
      await atRest(1);
      pauses.ours.push(await timed(() => box.sandbox.pause()));
      await atRest(0);
      sizes.ours = await bytesIn(ourFiles);
      if (!isCached) await evict(ourFiles);
      const elapsedMs = await timed(() => box.sandbox.connect());
      await runChecked(box, STILL_HELD);
      return elapsedMs;
    },
    async theirs() {
      emptyTheirs();
      await atRest(1);
      pauses.theirs.push(await timed(() => guest.checkpoint(theirFiles)));
      await guest.destroy();
      sizes.theirs = await bytesIn(theirFiles);
      // Otherwise the kernel would write it out during a sample.
      await (isCached ? execute('sync', ['--file-system', theirFiles]) : evict(theirFiles));
      const elapsedMs = await timed(async () => {
        guest = await bare.restore(theirFiles);
      });
      await runChecked(guest, STILL_HELD);
      return elapsedMs;
    },
  });
  const cached = await interleave(plan, resumes(true));
  const uncached = contest.uncached && (await interleave({ ...plan, warmUps: 0 }, resumes(false)));

  const forks = await interleave(plan, {
    async ours() {
      await atRest(1);
      const startedAt = performance.now();
      const copy = await stockade.fork(box);
      const elapsedMs = performance.now() - startedAt;
      await runChecked(copy, STILL_HELD);
      await copy.destroy();
      return elapsedMs;
    },
    async theirs() {
      emptyTheirs();
      await atRest(1);
      const startedAt = performance.now();
      await guest.checkpoint(theirFiles);
      const copy = await bare.restore(theirFiles);
      const elapsedMs = performance.now() - startedAt;
      await runChecked(copy, STILL_HELD);
      await copy.destroy();
      emptyTheirs();
      return elapsedMs;
    },
  });
  await Promise.all([box.destroy(), guest.destroy()]);

  const what = (measure: string): string => `${label}: ${measure}, ${heldMiB} MiB held`;
  const counted = (samples: number[]): number[] => samples.slice(plan.warmUps);
  return [
    compareMedians(what('resume from disk'), cached.ours, `${name} restore`, cached.theirs, maxRatio),
    ...(uncached
      ? [compareMedians(what('the same, not cached'), uncached.ours, `${name} restore`, uncached.theirs, maxRatio)]
      : []),
    compareMedians(what('live fork'), forks.ours, `${name} checkpoint and restore`, forks.theirs, maxRatio),
    compareMedians(
      what('pause, with its sync and trial restore'),
      counted(pauses.ours),
      `${name} checkpoint`,
      counted(pauses.theirs),
    ),
    {
      what: what('stored memory'),
      unit: 'MB',
      value: sizes.ours / MB,
      baseline: { name: `${name} checkpoint`, value: sizes.theirs / MB },
      samples: 1,
    },
  ];
}
