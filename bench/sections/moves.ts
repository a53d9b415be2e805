import { Sandbox } from 'e2b';
import { TestCluster } from '#test-support/cluster.ts';
import type { Command } from '../image.ts';
import type { Row } from '../report.ts';
import { median, timed } from '../sampling.ts';
import type { Section } from '../section.ts';
import { holder, STILL_HELD } from './stored-memory.ts';

const CONFIG = `
pools: []
policies:
  default: {}
  kernel: { tier: gvisor }
`;
const WORKERS = ['worker-1', 'worker-2'];
const PATIENT = { requestTimeoutMs: 600_000 };

interface Case {
  label: string;
  policy: string;
  keepMemory: boolean;
  fill: string;
  check: Command;
}

const withFile = (mebibytes: number): Case => ({
  ...{ label: `Container, ${mebibytes} MiB of files`, policy: 'default', keepMemory: false },
  fill: `head -c ${mebibytes}M /dev/urandom >data`,
  check: { text: 'stat -c %s data', prints: `${mebibytes * 2 ** 20}\n` },
});

const withMemory = (mebibytes: number): Case => ({
  ...{ label: `gVisor, ${mebibytes} MiB held`, policy: 'kernel', keepMemory: true },
  fill: holder(mebibytes).text,
  check: STILL_HELD,
});

export const moves: Section = {
  name: 'moves',
  summary: 'pauses into S3, and resumes on the same worker and on another',
  needs: [],
  slow: true,
  async measure({ scale, signal }, defer) {
    const cluster = await TestCluster.start({ config: CONFIG, workers: WORKERS.length, lease: '20s' });
    defer(() => cluster.destroy());
    const template = scale(1, 0) ? 'base' : 'minimal';
    const create = (policy: string): Promise<Sandbox> =>
      Sandbox.create(template, { ...cluster.sdk, metadata: { 'stockade.policy': policy } });
    let turn = 0;
    const switchWorkers = async (): Promise<void> => {
      const [closed, open] = turn++ % 2 === 0 ? WORKERS : WORKERS.toReversed();
      await cluster.api('POST', `/stockade/v1/workers/${open}/uncordon`, { body: {} });
      await cluster.api('POST', `/stockade/v1/workers/${closed}/drain`, { body: { mode: 'finish' } });
    };
    await switchWorkers();
    const first = await create('default');
    const value = await timed(() => first.pause(PATIENT));
    const rows: Row[] = [{ what: `The first pause, which stores ${template} too`, unit: 'ms', value, samples: 1 }];
    await first.kill();

    for (const { label, policy, keepMemory, fill, check } of [
      withFile(1),
      withFile(scale(100, 2)),
      withMemory(scale(100, 1)),
    ]) {
      const sandbox = await create(policy);
      await sandbox.commands.run(fill);
      const taken = {
        pause: [] as number[],
        'resume, same worker': [] as number[],
        'resume, other worker': [] as number[],
      };
      for (let round = 0; round < scale(5, 1); round++) {
        for (const where of ['same', 'other'] as const) {
          signal.throwIfAborted();
          taken.pause.push(await timed(() => sandbox.pause({ keepMemory, ...PATIENT })));
          if (where === 'other') await switchWorkers();
          taken[`resume, ${where} worker`].push(await timed(() => sandbox.connect(PATIENT)));
          if ((await sandbox.commands.run(check.text)).stdout !== check.prints) throw new Error(`${label} has changed`);
        }
      }
      for (const [what, samples] of Object.entries(taken))
        rows.push({ what: `${label}: ${what}`, unit: 'ms', value: median(samples), samples: samples.length });
      await sandbox.kill();
    }
    return rows;
  },
};
