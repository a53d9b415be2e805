import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { Agent, get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { until } from '#test-server';
import type { Deployments } from '../../src/client/deployments.ts';
import type { DeployOrder } from '../../src/core/deployment-api.ts';
import { type Load, latencyRow, placeClient, request } from '../network/client.ts';
import { LOOPBACK } from '../network/servers.ts';
import type { Row } from '../report.ts';
import { configFor } from '../runtimes.ts';
import { compareMedians, interleave, timed } from '../sampling.ts';
import type { Defer } from '../scope.ts';
import type { Bench, Section } from '../section.ts';
import { expectSame } from '../side.ts';
import { DEFAULT_POOL_SIZE, Stockade } from '../stockade.ts';
import { APP, PORT, startApp } from './preview.ts';

const NAME = 'app';
const IDLE_MS = 100;
const MAX_WAKE_MS = 15;

function appArchive(scratch: string): Buffer {
  mkdirSync(`${scratch}/app`, { recursive: true });
  writeFileSync(`${scratch}/app/app.js`, APP);
  return execFileSync('tar', ['-cC', `${scratch}/app`, '.']);
}

/** Gives the headers that reach it. */
async function deployApp(
  deployments: Deployments,
  tar: Buffer,
  more: Partial<DeployOrder>,
): Promise<Record<string, string>> {
  const directory = { upload: await deployments.upload(tar) };
  const { url } = await deployments.deploy({ name: NAME, directory, command: ['node', 'app.js'], port: PORT, ...more });
  return { Host: new URL(url ?? '').host, 'E2B-Traffic-Access-Token': await deployments.token(NAME) };
}

/** Each request is on a connection that the client has kept. */
async function wakeRows(bench: Bench, defer: Defer, tier: 'container' | 'gvisor'): Promise<Row[]> {
  const { scale, signal, scratch } = bench;
  const stockade = await Stockade.start(0, signal, defer, tier === 'container' ? {} : configFor(tier));
  const { deployments } = stockade;
  const headers = await deployApp(deployments, appArchive(scratch), { idleMs: IDLE_MS });
  const agent = new Agent({ keepAlive: true });
  defer(() => agent.destroy());
  const call = async (): Promise<void> => {
    const [reply] = await once(get({ host: LOOPBACK, port: stockade.port, path: '/a', headers, agent }), 'response');
    expectSame('the reply', await text(reply as IncomingMessage), '/a');
  };
  const untilIdle = () => until(async () => (await deployments.get(NAME)).state === 'idle', 'it to be idle');
  const { awake, woken } = await interleave(
    { rounds: scale(100, 3), warmUps: scale(10, 1), signal },
    {
      awake: () => call().then(() => timed(call)),
      woken: () => untilIdle().then(() => timed(call)),
    },
  );
  const row = compareMedians(`A request that wakes an idle deployment, ${tier}`, woken, 'awake', awake);
  if (tier === 'container') return [{ ...row, target: { maxAdded: MAX_WAKE_MS } }];
  const { stored } = await interleave(
    { rounds: scale(10, 1), warmUps: 0, signal },
    {
      stored: () =>
        stockade.waitFor('its memory to be stored', ({ slots }) => slots.length === 0).then(() => timed(call)),
    },
  );
  return [row, compareMedians(`The same once its memory is on disk, ${tier}`, stored, 'awake', awake)];
}

export const wake: Section = {
  name: 'wake',
  summary: 'a request that wakes an idle deployment, also under gVisor',
  needs: [],
  measure: async (bench, defer) => [
    ...(await wakeRows(bench, defer, 'container')),
    ...(await wakeRows(bench, defer, 'gvisor')),
  ],
};

export const deploy: Section = {
  name: 'deploy',
  summary: 'deploying a directory, and a request to it',
  needs: [],
  async measure({ floor, scale, signal, scratch }, defer) {
    const outside = await (await floor()).create();
    await placeClient(outside);
    const stockade = await Stockade.start(0, signal, defer);
    const { deployments } = stockade;
    const tar = appArchive(scratch);
    const rows: Row[] = [];
    for (const size of [0, scale(DEFAULT_POOL_SIZE, 1)]) {
      await stockade.setPool('base', size);
      const atRest = async (task: () => Promise<unknown>): Promise<number> => stockade.settle().then(() => timed(task));
      const { ours, theirs } = await interleave(
        { rounds: scale(20, 1), warmUps: scale(3, 0), signal },
        {
          ours: () => atRest(() => deployApp(deployments, tar, {})).finally(() => deployments.remove(NAME)),
          theirs: () => atRest(async () => process.kill(await startApp(outside))),
        },
      );
      const what = `Deploy a directory with a Node server until it serves, ${size > 0 ? 'warm pool' : 'no pool'}`;
      rows.push(compareMedians(what, ours, 'writing and starting it, no sandbox', theirs));
    }

    const pid = await startApp(outside);
    defer(() => process.kill(pid));
    const headers = await deployApp(deployments, tar, {});
    const load: Load = { mode: 'kept-alive', count: scale(1000, 50) };
    const { ours, theirs } = await interleave(
      { rounds: scale(5, 1), warmUps: scale(3, 0), signal },
      {
        theirs: () => request(outside, { host: LOOPBACK, port: PORT, headers }, load),
        ours: () => request(outside, { host: LOOPBACK, port: stockade.port, headers }, load),
      },
    );
    return [...rows, latencyRow('A small request, kept alive, to a deployment', ours, theirs)];
  },
};
