import { nodeVersionCommand } from '../image.ts';
import type { Row } from '../report.ts';
import { atOnce, compareMedians, interleave, type Sampler } from '../sampling.ts';
import type { Defer } from '../scope.ts';
import type { Bench, Section } from '../section.ts';
import { createAndRun, type Side } from '../side.ts';
import { DEFAULT_POOL_SIZE, Stockade } from '../stockade.ts';

interface Contest {
  /** With a pool the baseline is the floor, and with none it is Docker. */
  poolSize: number;
  together: number;
  rounds: number;
  warmUps: number;
}

/** Each sample runs from the call that creates a sandbox to the result of its first command. */
async function measureCreates(bench: Bench, defer: Defer, { poolSize, together, ...plan }: Contest): Promise<Row[]> {
  const command = nodeVersionCommand();
  const baseline = await (poolSize > 0 ? bench.floor() : bench.docker());
  const stockade = await Stockade.start(poolSize, bench.signal, defer);
  const sampler =
    (side: Side): Sampler =>
    async () => {
      await stockade.settle();
      const created = await atOnce(together, () => createAndRun(side, command));
      await Promise.all(created.map(({ box }) => box.destroy()));
      return created.map(({ elapsedMs }) => elapsedMs);
    };
  const { ours, theirs } = await interleave(
    { ...plan, signal: bench.signal },
    { theirs: sampler(baseline), ours: sampler(stockade) },
  );
  const what = `Create and first \`node -v\`${together > 1 ? `, ${together} at once` : ''}`;
  return [
    poolSize > 0
      ? compareMedians(`${what}, warm pool of ${poolSize}`, ours, 'floor', theirs, 2)
      : compareMedians(`${what}, no pool`, ours, 'Docker', theirs, 0.5),
  ];
}

export const warm: Section = {
  name: 'warm',
  summary: 'create and first command, from a warm pool',
  needsDocker: false,
  measure(bench, defer) {
    const plan = { rounds: bench.scale(40, 3), warmUps: bench.scale(10, 1) };
    return measureCreates(bench, defer, { poolSize: DEFAULT_POOL_SIZE, together: 1, ...plan });
  },
};

export const warmBurst: Section = {
  name: 'warm-burst',
  summary: 'the same, 100 at once, from a pool of 100',
  needsDocker: false,
  measure(bench, defer) {
    const together = bench.scale(100, 5);
    const plan = { rounds: bench.scale(2, 1), warmUps: bench.scale(1, 0) };
    return measureCreates(bench, defer, { poolSize: together, together, ...plan });
  },
};

export const cold: Section = {
  name: 'cold',
  summary: 'create and first command, with no pool',
  needsDocker: true,
  measure(bench, defer) {
    const plan = { rounds: bench.scale(15, 2), warmUps: bench.scale(2, 1) };
    return measureCreates(bench, defer, { poolSize: 0, together: 1, ...plan });
  },
};

export const coldBurst: Section = {
  name: 'cold-burst',
  summary: 'the same, 100 at once',
  needsDocker: true,
  measure(bench, defer) {
    return measureCreates(bench, defer, { poolSize: 0, together: bench.scale(100, 5), rounds: 1, warmUps: 0 });
  },
};
