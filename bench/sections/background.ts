import { nodeVersionCommand, TRUE } from '../image.ts';
import type { Row } from '../report.ts';
import { median, p99 } from '../sampling.ts';
import type { Section } from '../section.ts';
import { type Box, createAndRun, runChecked } from '../side.ts';
import { Stockade } from '../stockade.ts';
import { type Condition, idle, refilling, tearingDown } from './background-work.ts';

const STATES = ['idle', 'refill', 'tear-down'] as const;
type State = (typeof STATES)[number];

interface Probe {
  what: string;
  perRound: number;
  take(): Promise<number>;
  samples: Record<State, number[]>;
}

function probe(what: string, perRound: number, take: Probe['take']): Probe {
  return { what, perRound, take, samples: { idle: [], refill: [], 'tear-down': [] } };
}

async function sampleUnder(
  stockade: Stockade,
  condition: Condition,
  { perRound, take }: Probe,
  signal: AbortSignal,
): Promise<number[]> {
  const kept: number[] = [];
  for (let attempts = 0; kept.length < perRound; attempts++) {
    signal.throwIfAborted();
    if (attempts > 5 * perRound + 20) throw new Error('The background work does not last long enough to be sampled');
    if (!(await condition.establish())) continue;
    const elapsedMs = await take();
    if (condition.lasted(await stockade.activity())) kept.push(elapsedMs);
  }
  return kept;
}

function rowOf({ what, samples }: Probe, state: State): Row {
  const medians = [samples[state], samples.idle].map((series) => median(series).toFixed(1));
  return {
    what: `p99 of ${what} during ${state}`,
    unit: 'ms',
    value: p99(samples[state]),
    baseline: { name: 'idle', value: p99(samples.idle) },
    target: { maxRatio: 2 },
    samples: `${samples[state].length}; medians ${medians.join(' and ')} ms`,
  };
}

export const background: Section = {
  name: 'background',
  summary: 'p99 while the pool refills and while sandboxes are torn down',
  needs: [],
  async measure({ scale, signal }, defer) {
    const stockade = await Stockade.start(scale(20, 6), signal, defer);
    const nodeVersion = nodeVersionCommand();
    const live = await stockade.create();
    /** Kept alive until a tear-down is wanted. */
    const spent: Box[] = [];
    const command = probe('`true` in a live sandbox', scale(50, 10), () => runChecked(live, TRUE));
    const create = probe('create and first `node -v`', scale(20, 2), async () => {
      const { box, elapsedMs } = await createAndRun(stockade, nodeVersion);
      spent.push(box);
      return elapsedMs;
    });
    const conditions = {
      idle: idle(stockade),
      refill: refilling(stockade, spent),
      'tear-down': tearingDown(stockade, spent),
    };

    // Cold code would raise the idle p99, and so flatter the ratios.
    for (const each of [create, command]) await sampleUnder(stockade, conditions.idle, each, signal);
    for (let round = 0; round < scale(5, 1); round++) {
      for (const state of STATES) {
        await stockade.settle();
        // Creates leave the pool short, which only the refill's commands can use.
        for (const each of state === 'refill' ? [create, command] : [command, create]) {
          each.samples[state].push(...(await sampleUnder(stockade, conditions[state], each, signal)));
        }
      }
      await Promise.all(spent.splice(0).map((box) => box.destroy()));
    }
    return (['refill', 'tear-down'] as const).flatMap((state) => [rowOf(command, state), rowOf(create, state)]);
  },
};
