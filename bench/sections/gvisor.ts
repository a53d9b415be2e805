import { startBareRunsc } from '../bare/runsc.ts';
import { nodeVersionCommand, TRUE } from '../image.ts';
import type { Row } from '../report.ts';
import { configFor } from '../runtimes.ts';
import { compareMedians, interleave } from '../sampling.ts';
import type { Section } from '../section.ts';
import { runChecked } from '../side.ts';
import { DEFAULT_POOL_SIZE, Stockade } from '../stockade.ts';
import { createSampler } from './create.ts';
import { measureStoredMemory } from './stored-memory.ts';

const BASELINE = 'Docker with runsc';
const UNDER_GVISOR = { text: 'dmesg | grep -c "Starting gVisor"', prints: '1\n' };

export const gvisor: Section = {
  name: 'gvisor',
  summary: 'in that tier: creates, with a pool and with none, and commands',
  needs: ['docker.io'],
  async measure({ scale, signal, ...bench }, defer) {
    const docker = (await bench.docker()).withRunsc();
    const stockade = await Stockade.start(0, signal, defer, configFor('gvisor'));
    const rows: Row[] = [];

    const [sandbox, container] = [await stockade.create(), await docker.create()];
    for (const box of [sandbox, container]) await runChecked(box, UNDER_GVISOR);
    for (const command of [nodeVersionCommand(), TRUE]) {
      const { ours, theirs } = await interleave(
        { rounds: scale(60, 2), warmUps: scale(10, 0), signal },
        { ours: () => runChecked(sandbox, command), theirs: () => runChecked(container, command) },
      );
      rows.push(compareMedians(`gVisor: \`${command.text}\` in a live sandbox`, ours, BASELINE, theirs, 0.5));
    }
    await Promise.all([sandbox.destroy(), container.destroy()]);

    for (const size of [0, scale(DEFAULT_POOL_SIZE, 1)]) {
      await stockade.setPool('base', size);
      const { ours, theirs } = await interleave(
        { rounds: scale(15, 1), warmUps: scale(2, 0), signal },
        { theirs: createSampler(stockade, docker), ours: createSampler(stockade, stockade) },
      );
      const what = `gVisor: create and first \`node -v\`, ${size > 0 ? `warm pool of ${size}` : 'no pool'}`;
      rows.push(compareMedians(what, ours, BASELINE, theirs, size > 0 ? 0.2 : 1));
    }
    return rows;
  },
};

export const gvisorMemory: Section = {
  name: 'gvisor-memory',
  summary: 'in that tier: pause, resume and fork',
  needs: [],
  async measure({ scale, signal, scratch }, defer) {
    const bare = await startBareRunsc(`${scratch}/runsc`, defer);
    const stockade = await Stockade.start(0, signal, defer, configFor('gvisor'));
    const contest = { label: 'gVisor', stockade, bare, name: 'runsc', scratch, maxRatio: 1.5 };
    const rows: Row[] = [];
    for (const [heldMiB, rounds] of [
      [16, scale(15, 1)],
      [1024, scale(3, 0)],
    ] as const) {
      const plan = { rounds, warmUps: scale(1, 0), signal };
      if (rounds > 0) rows.push(...(await measureStoredMemory({ ...contest, heldMiB, uncached: true }, plan)));
    }
    return rows;
  },
};
