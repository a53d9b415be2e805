import { Sandbox } from '@e2b/code-interpreter';
import { builtWorkload, imagePath } from '../../src/setup/current-images.ts';
import { startJupyter } from '../jupyter/jupyter.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Sampler, timed } from '../sampling.ts';
import type { Section } from '../section.ts';
import { createAndRun, expectSame, type Side } from '../side.ts';
import { Stockade } from '../stockade.ts';

const TEMPLATE = 'code-interpreter-v1';
const POOL = { pools: [{ template: TEMPLATE, size: 1 }] };

async function valueIn(sandbox: Sandbox, code: string): Promise<string> {
  const { text, error } = await sandbox.runCode(code);
  return text ?? error?.traceback ?? '';
}

function trivialCell(run: (code: string) => Promise<string>): Sampler {
  return () => timed(async () => expectSame('a cell', await run('1 + 1'), '2'));
}

/** From the call that creates a sandbox to the result of its first cell. */
function firstCell(stockade: Stockade, library: string): Sampler {
  return async () => {
    await stockade.settle();
    const startedAt = performance.now();
    const sandbox = await Sandbox.create(stockade.sdk);
    const value = await valueIn(sandbox, `import ${library}\n${library}.__name__`);
    const elapsedMs = performance.now() - startedAt;
    expectSame('the first cell', value, library);
    await sandbox.kill();
    await stockade.settle();
    return elapsedMs;
  };
}

function firstCommand(side: Side, library: string): Sampler {
  const command = { text: `python3 -c 'import ${library}; print(${library}.__name__)'`, prints: `${library}\n` };
  return async () => {
    const { box, elapsedMs } = await createAndRun(side, command);
    await box.destroy();
    return elapsedMs;
  };
}

export const cell: Section = {
  name: 'cell',
  summary: 'a trivial runCode in a live sandbox',
  needs: ['jupyter-server', 'python3-ipykernel'],
  templates: [TEMPLATE],
  async measure(bench, defer) {
    const [jupyter, stockade] = await Promise.all([startJupyter(bench, defer), Stockade.start(0, bench.signal, defer)]);
    const sandbox = await Sandbox.create(stockade.sdk);
    const { ours, theirs } = await interleave(
      { rounds: bench.scale(300, 5), warmUps: bench.scale(100, 1), signal: bench.signal },
      { ours: trivialCell((code) => valueIn(sandbox, code)), theirs: trivialCell(jupyter) },
    );
    return [
      compareMedians('A trivial `runCode` in a live sandbox, made with no pool', ours, 'Jupyter Server', theirs, 0.5),
    ];
  },
};

export const firstCells: Section = {
  name: 'first-cell',
  summary: 'create and a first runCode that imports pandas, with a pool and without',
  needs: ['docker.io'],
  templates: [TEMPLATE],
  async measure({ docker, scale, signal }, defer): Promise<Row[]> {
    // Loading the image into Docker takes longer than a quick run may, so that makes do with the base image.
    const isFull = scale(1, 0) === 1;
    const library = isFull ? 'pandas' : 'json';
    const rootfs = `${imagePath(builtWorkload(TEMPLATE)?.image ?? '')}/rootfs`;
    const baseline = isFull ? await (await docker()).withImage(rootfs, TEMPLATE) : await docker();
    const [pooled, unpooled] = [await Stockade.start(0, signal, defer, POOL), await Stockade.start(0, signal, defer)];
    const { warm, cold, theirs } = await interleave(
      { rounds: scale(15, 1), warmUps: scale(5, 0), signal },
      { warm: firstCell(pooled, library), cold: firstCell(unpooled, library), theirs: firstCommand(baseline, library) },
    );
    const what = `Create and first \`runCode\` that imports ${library}`;
    return [
      compareMedians(`${what}, warm pool`, warm, 'Docker', theirs, 0.1),
      compareMedians(`${what}, no pool`, cold, 'Docker', theirs),
    ];
  },
};
