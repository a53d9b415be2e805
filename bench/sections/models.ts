import { readFileSync } from 'node:fs';
import { latencyRow, place } from '../network/client.ts';
import { startProvider } from '../network/provider.ts';
import { MB, watchPeak } from '../process-memory.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave } from '../sampling.ts';
import type { Section } from '../section.ts';
import { expectSame, type Side } from '../side.ts';
import { Stockade } from '../stockade.ts';

type Client = (mode: string | number, count: number) => Promise<number[]>;

async function clientOn(side: Side, address: string): Promise<Client> {
  const box = await side.create();
  await place(box, 'models.py', readFileSync(`${import.meta.dirname}/../network/model-client.py`, 'utf8'));
  return async (mode, count) => {
    const { stdout, stderr } = await box.run(`python3 models.py ${mode} ${address}/v1/chat/completions ${count}`);
    expectSame('the stderr of the client', stderr, '');
    return JSON.parse(stdout) as number[];
  };
}

export const models: Section = {
  name: 'models',
  summary: 'model calls through the gateway, with a budget and history',
  needs: [],
  async measure(bench, defer) {
    const { scale, signal } = bench;
    const crowd = scale(500, 50);
    const port = await startProvider(crowd, defer);
    const stockade = await Stockade.start(0, signal, defer, {
      providers: { local: { api: 'openai', url: `http://127.0.0.1:${port}/v1`, key: { env: 'STOCKADE_API_KEY' } } },
      prices: { 'local/*': { input: 1, output: 1 } },
      policies: { default: { models: { allow: ['local/*'], budget: { usd: 1000 } } } },
    });
    const session = (): Promise<Client> => clientOn(stockade, 'stockade.internal 80 /openai');
    const direct = await clientOn(await bench.floor(), `127.0.0.1 ${port} `);
    const gated = await session();
    const compare = async (what: string, mode: string): Promise<Row> => {
      const { ours, theirs } = await interleave(
        { rounds: scale(10, 1), warmUps: scale(5, 0), signal },
        { theirs: () => direct(mode, scale(50, 10)), ours: () => gated(mode, scale(50, 10)) },
      );
      return { ...latencyRow(what, ours, theirs), target: { maxAdded: 2000 } };
    };
    const rows = [await compare("A model's first token", 'first'), await compare('Each later token', 'later')];

    const turns = scale(1000, 100);
    const times = await (await session())('conversation', turns);
    const near = (turn: number): number[] => times.slice(turn - turns / 50, turn);
    rows.push(
      compareMedians(`Turn ${turns} of a conversation`, near(turns), `turn ${turns / 10}`, near(turns / 10), 10),
    );

    const streams = await session();
    const [short, long] = [scale(50, 5), scale(500, 50)];
    const growth = watchPeak([stockade.pid]);
    await streams(short, crowd);
    const baseline = { name: `${short} tokens`, value: growth() / MB };
    await streams(long, crowd);
    const what = `The server's growth, ${crowd} streams of ${long} tokens at once`;
    return [...rows, { what, unit: 'MB', value: growth() / MB, baseline, target: { maxAdded: 32 }, samples: 1 }];
  },
};
