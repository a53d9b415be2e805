import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { TRUE } from '../image.ts';
import { compareMedians, interleave } from '../sampling.ts';
import type { Defer } from '../scope.ts';
import type { Section } from '../section.ts';
import { type Box, runChecked } from '../side.ts';
import { DEFAULT_POOL_SIZE, Stockade } from '../stockade.ts';

const MAX_RATIO = 1.05;
const COLLECTOR = `const server = require('http').createServer((request, response) => request.resume().on('end', () => response.end()));
server.listen(0, '127.0.0.1', () => console.log(server.address().port));`;

async function startCollector(defer: Defer): Promise<string> {
  const collector = spawn(process.execPath, ['-e', COLLECTOR], { stdio: ['ignore', 'pipe', 'inherit'] });
  defer(() => collector.kill());
  return `http://127.0.0.1:${Number(await once(collector.stdout, 'data'))}`;
}

export const tracing: Section = {
  name: 'tracing',
  summary: 'a server that exports every span, against one that exports none',
  needs: [],
  async measure({ scale, signal }, defer) {
    const telemetry = { traces: { url: await startCollector(defer) } };
    const traced = await Stockade.start(DEFAULT_POOL_SIZE, signal, defer, { telemetry });
    const plain = await Stockade.start(DEFAULT_POOL_SIZE, signal, defer);
    const [one, other] = [await traced.create(), await plain.create()];
    await Promise.all([traced.settle(), plain.settle()]);
    // Sums of many, so that the exports, which a median would leave out, are paid for.
    const commands = (box: Box) => async (): Promise<number> => {
      let ms = 0;
      for (let left = scale(500, 5); left > 0; left--) ms += await runChecked(box, TRUE);
      return ms;
    };
    const plan = { rounds: scale(9, 1), warmUps: scale(1, 0), signal };
    const { ours, theirs } = await interleave(plan, { ours: commands(one), theirs: commands(other) });
    return [compareMedians(`${scale(500, 5)} of \`true\`, traced`, ours, 'no tracing', theirs, MAX_RATIO)];
  },
};
