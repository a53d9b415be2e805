import { mkdirSync } from 'node:fs';
import { MiB } from '../../src/core/units.ts';
import type { BareRuntime } from '../bare/machine.ts';
import { startBareQemu } from '../bare/qemu.ts';
import { TRUE } from '../image.ts';
import type { Row } from '../report.ts';
import { configFor } from '../runtimes.ts';
import { compareMedians, interleave, type Plan } from '../sampling.ts';
import type { Section } from '../section.ts';
import { createAndRun, runChecked } from '../side.ts';
import { Stockade } from '../stockade.ts';
import { measureStoredMemory } from './stored-memory.ts';

const LABEL = 'MicroVM, emulated';

/** The least. QEMU's own migration reads every page, so a larger machine would slow only the baseline. */
const MACHINE = { cpus: 1, memoryBytes: 256 * MiB, processes: 512, emulated: true };

/** Each side restores a guest that had booted and run nothing. */
async function measureStarts(stockade: Stockade, bare: BareRuntime, directory: string, plan: Plan): Promise<Row[]> {
  mkdirSync(directory);
  const booted = await bare.boot();
  await booted.checkpoint(directory);
  await booted.destroy();
  const restore = async (): Promise<number> => {
    await stockade.settle();
    const startedAt = performance.now();
    const guest = await bare.restore(directory);
    await runChecked(guest, TRUE);
    const elapsedMs = performance.now() - startedAt;
    await guest.destroy();
    return elapsedMs;
  };
  const create = async (): Promise<number> => {
    await stockade.settle();
    const { box, elapsedMs } = await createAndRun(stockade, TRUE);
    await box.destroy();
    return elapsedMs;
  };
  const rows: Row[] = [];
  for (const size of [1, 0]) {
    await stockade.setPool('base', size);
    const { ours, theirs } = await interleave(plan, { ours: create, theirs: restore });
    const what = `${LABEL}: create and first \`true\`, ${size > 0 ? 'warm pool' : 'no pool'}`;
    rows.push(compareMedians(what, ours, 'QEMU restore and `true`', theirs));
  }
  return rows;
}

export const microvm: Section = {
  name: 'microvm',
  summary: 'in that tier, emulated: create, pause, resume and fork',
  needs: [],
  async measure({ scale, signal, scratch }, defer) {
    const bare = await startBareQemu(`${scratch}/qemu`, defer, MACHINE);
    const stockade = await Stockade.start(0, signal, defer, configFor('microvm', { cpus: 1, memory: '256MiB' }));
    const plan = { rounds: scale(7, 1), warmUps: scale(1, 0), signal };
    const contest = { label: LABEL, stockade, bare, name: 'QEMU', scratch, heldMiB: scale(16, 1), uncached: false };
    return [
      // A quick run has no time for a second boot.
      ...(scale(1, 0) ? await measureStarts(stockade, bare, `${scratch}/booted`, plan) : []),
      ...(await measureStoredMemory(contest, plan)),
    ];
  },
};
