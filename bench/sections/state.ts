import { MiB } from '../../src/core/units.ts';
import { nodeVersionCommand, TRUE } from '../image.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Sampler, timed } from '../sampling.ts';
import type { Section } from '../section.ts';
import { type Box, createAndRun, runChecked, type Side } from '../side.ts';
import { DEFAULT_POOL_SIZE, Stockade } from '../stockade.ts';

const FILES_PER_CHANGE = 100;

/** Random bytes, so that neither side gains by compressing them. */
const change = (bytes: number): string =>
  `mkdir changed && head -c ${bytes} /dev/urandom | split -b ${Math.ceil(bytes / FILES_PER_CHANGE)} - changed/`;
const COUNT_CHANGED = { text: 'ls changed | wc -l', prints: `${FILES_PER_CHANGE}\n` };

export const resume: Section = {
  name: 'resume',
  summary: 'resume a paused sandbox, and run a command',
  needs: [],
  async measure(bench, defer) {
    const stockade = await Stockade.start(DEFAULT_POOL_SIZE, bench.signal, defer);
    const box = await stockade.create();
    await stockade.settle();
    const afterPause =
      (keepMemory: boolean, command = TRUE): Sampler =>
      async () => {
        await box.sandbox.pause({ keepMemory });
        if (!keepMemory)
          await stockade.waitFor('the old slot to go', ({ slots }) => slots.length === DEFAULT_POOL_SIZE);
        return (await timed(() => box.sandbox.connect())) + (await runChecked(box, command));
      };
    const rows: Row[] = [];
    for (const command of [nodeVersionCommand(), TRUE]) {
      const { live, resumed } = await interleave(
        { rounds: bench.scale(100, 5), warmUps: bench.scale(20, 1), signal: bench.signal },
        { live: () => runChecked(box, command), resumed: afterPause(true, command) },
      );
      rows.push(compareMedians(`Resume and \`${command.text}\``, resumed, 'the command alone', live, 2));
    }
    const { live, booted } = await interleave(
      { rounds: bench.scale(15, 2), warmUps: 1, signal: bench.signal },
      { live: () => runChecked(box, TRUE), booted: afterPause(false) },
    );
    return [...rows, compareMedians('Resume from files only, and `true`', booted, 'the command alone', live)];
  },
};

export const snapshot: Section = {
  name: 'snapshot',
  summary: 'a snapshot, then a sandbox from it',
  needs: ['docker.io'],
  async measure(bench, defer) {
    const docker = await bench.docker();
    const stockade = await Stockade.start(0, bench.signal, defer);
    /** Each sample has a source of its own, with writes that have yet to reach the disk. */
    const sampler =
      (side: Side, bytes: number, copy: (source: Box) => Promise<Side & { remove(): Promise<unknown> }>): Sampler =>
      async () => {
        const source = await side.create();
        await source.run(change(bytes));
        await stockade.settle();
        const startedAt = performance.now();
        const made = await copy(source);
        const { box } = await createAndRun(made, COUNT_CHANGED);
        const elapsedMs = performance.now() - startedAt;
        await Promise.all([box.destroy(), source.destroy()]);
        await made.remove();
        return elapsedMs;
      };
    const rows: Row[] = [];
    for (const [megabytes, rounds] of [
      [10, bench.scale(15, 1)],
      [bench.scale(1000, 30), bench.scale(3, 1)],
    ] as const) {
      const { ours, theirs } = await interleave(
        { rounds, warmUps: bench.scale(1, 0), signal: bench.signal },
        {
          ours: sampler(stockade, megabytes * 1e6, (source) => stockade.snapshot(source)),
          theirs: sampler(docker, megabytes * 1e6, (source) => docker.commit(source)),
        },
      );
      const what = `Snapshot with ${megabytes} MB changed, a sandbox from it and its first command`;
      rows.push(compareMedians(what, ours, '`docker commit` and `run`', theirs, 0.33));
    }
    return rows;
  },
};

export const templates: Section = {
  name: 'templates',
  summary: 'create from a large template of many layers, against base',
  needs: [],
  async measure(bench, defer) {
    const [layers, layerMiB] = [bench.scale(10, 2), bench.scale(200, 5)];
    const stockade = await Stockade.start(0, bench.signal, defer);
    let custom: Side = stockade;
    for (let layer = 0; layer < layers; layer++) {
      const box = await custom.create();
      await box.run(`mkdir ${layer} && cd ${layer} && ${change(layerMiB * MiB)}`);
      custom = await stockade.snapshot(box, 'custom');
      await box.destroy();
    }
    const command = nodeVersionCommand();
    const sampler =
      (side: Side): Sampler =>
      async () => {
        await stockade.settle();
        const { box, elapsedMs } = await createAndRun(side, command);
        await box.destroy();
        return elapsedMs;
      };
    const rows: Row[] = [];
    for (const [size, how] of [
      [0, 'no pool'],
      [2, 'warm pool'],
    ] as const) {
      for (const template of ['base', 'custom']) await stockade.setPool(template, size);
      const { ours, theirs } = await interleave(
        { rounds: bench.scale(30, 2), warmUps: bench.scale(5, 1), signal: bench.signal },
        { ours: sampler(custom), theirs: sampler(stockade) },
      );
      const what = `Create and first \`node -v\`, from base and ${layers} layers of ${layerMiB} MiB, ${how}`;
      rows.push(compareMedians(what, ours, 'from base', theirs, 1.1));
    }
    return rows;
  },
};
