import { startPostgres } from '#test-support/postgres.ts';
import { S3Mock } from '#test-support/s3.ts';
import { SimulatedCluster } from '../fleet/simulated-cluster.ts';
import { MB } from '../process-memory.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave, type Sampler, timed } from '../sampling.ts';
import type { Section } from '../section.ts';

const FEW = 100;
const TARGET = 2;

/** Each page has as many sandboxes at either size. */
const PAGES = {
  'A page of 100 sandboxes': '/v2/sandboxes?state=running,paused',
  'A page of 10, filtered by metadata': '/v2/sandboxes?limit=10&metadata=team%3D7',
  "The dashboard's list": '/stockade/v1/sandbox-overview',
  'A scrape of the metrics': '/metrics',
};

function samplersOf(cluster: SimulatedCluster): Record<string, Sampler> {
  const kill = (id: string): Promise<unknown> => cluster.api('DELETE', `/sandboxes/${id}`);
  return {
    async Create() {
      let id = '';
      const ms = await timed(async () => (id = await cluster.create()));
      return kill(id).then(() => ms);
    },
    Kill: () => cluster.create().then((id) => timed(() => kill(id))),
    ...Object.fromEntries(
      Object.entries(PAGES).map(([what, path]) => [what, () => timed(() => cluster.api('GET', path))]),
    ),
  };
}

/** The slowest of the creates that are made, one after another, while `task` runs. */
async function slowestCreateDuring(cluster: SimulatedCluster, task: Promise<unknown>): Promise<number> {
  const create = samplersOf(cluster).Create as () => Promise<number>;
  let [slowest, isOver] = [0, false];
  const over = task.finally(() => (isOver = true));
  over.catch(() => {});
  while (!isOver) slowest = Math.max(slowest, await create());
  return over.then(() => slowest);
}

export const fleet: Section = {
  name: 'fleet',
  summary: 'a leader on PostgreSQL with 200 simulated workers, and 100,000 sandboxes against 100',
  needs: [],
  async measure({ scale, scratch, signal }, defer) {
    const [count, workers] = [scale(100_000, 1000), scale(200, 20)];
    const postgres = await startPostgres({ shared_buffers: '256MB' });
    defer(() => postgres.stop());
    const s3 = await S3Mock.start();
    defer(() => s3.close());
    const clusterOn = (databaseUrl: string) =>
      new SimulatedCluster({ scratch, databaseUrl, s3, workers, signal }, defer);
    const [few, many] = [clusterOn(postgres.url), clusterOn(await postgres.createDatabase())];
    await Promise.all([few.seed(FEW), many.seed(count)]);
    const readMeters = (cluster: SimulatedCluster): Promise<unknown> => cluster.api('GET', '/stockade/v1/usage?by=day');

    const takeOver = async (cluster: SimulatedCluster, expected: number) => {
      const times = await cluster.lead();
      if (times.sandboxes !== expected) throw new Error(`The leader has ${times.sandboxes} of ${expected} sandboxes`);
      await readMeters(cluster);
      return { ...times, stallMs: await cluster.ask('stallMs') };
    };
    const [small, large] = [await takeOver(few, FEW), await takeOver(many, count)];

    const title = (what: string): string =>
      `${what}, with ${count.toLocaleString('en-US')} sandboxes on ${workers} workers`;
    const baseline = `with ${FEW}`;
    const once = (what: string, unit: Row['unit'], value: number, withFew: number): Row => ({
      ...{ what: title(what), unit, value, samples: 1 },
      baseline: { name: baseline, value: withFew },
    });
    const rows: Row[] = [];
    const [ofFew, ofMany] = [samplersOf(few), samplersOf(many)];
    for (const what of Object.keys(ofMany)) {
      const sides = { few: ofFew[what] as Sampler, many: ofMany[what] as Sampler };
      const taken = await interleave({ rounds: scale(300, 3), warmUps: scale(100, 1), signal }, sides);
      rows.push(compareMedians(title(what), taken.many, baseline, taken.few, TARGET));
    }
    const during = async (cluster: SimulatedCluster) => ({
      createMs: await slowestCreateDuring(cluster, readMeters(cluster)),
      stallMs: await cluster.ask('stallMs'),
    });
    const [calm, busy] = [await during(few), await during(many)];
    return [
      ...rows,
      once('The slowest create while all meters are read', 'ms', busy.createMs, calm.createMs),
      once("The longest stall of the leader's event loop", 'ms', busy.stallMs, calm.stallMs),
      once("The leader's memory", 'MB', many.residentBytes / MB, few.residentBytes / MB),
      once('A take-over, until it serves', 'ms', large.servingMs, small.servingMs),
      once('A take-over, until all workers are back', 'ms', large.settledMs, small.settledMs),
      once('The longest stall in a take-over', 'ms', large.stallMs, small.stallMs),
    ];
  },
};
