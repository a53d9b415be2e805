import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { TestCluster } from './support/cluster.ts';
import { App } from './support/deployments.ts';
import { until } from './support/server.ts';
import { clientOf, sh, untilPrinted } from './support/sessions.ts';
import { pointAt } from './support/volumes.ts';

const CONFIG = `
pools: []
defaultPolicy: plain
policies:
  plain: { previews: token, deploy: allow, volumes: [{ allow: "*", access: writable }] }
  kernel: { tier: gvisor }
`;
const SERVER = [
  ...['/.stockade/lib/ld.so', '--library-path', '/.stockade/lib', '/.stockade/bin/node', '-e'],
  'http.createServer((_, response) => response.end(process.env.E2B_SANDBOX_ID)).listen(3000)',
];
const AGENT = 'echo run >> runs; echo "runs: $(wc -l < runs)"; exec sleep 600';

const claim = mkdtempSync(`${tmpdir()}/stockade-test-claim-`);
let cluster, kernel, container, resting, holders, session, app, cut, before;

const admin = async (method, path, body) => (await cluster.api(method, `/stockade/v1${path}`, { body })).body;
const describe = ({ sandboxId }) => admin('GET', `/sandboxes/${sandboxId}`);
const output = async (sandbox, command) => (await sandbox.commands.run(command)).stdout.trim();
const workerRow = async (name) => (await admin('GET', '/workers')).find(({ id }) => id === name);
const create = (options) => cluster.create({ template: 'minimal', timeoutMs: 600_000, ...options });
const untilRunning = (sandbox) => until(async () => (await describe(sandbox)).state === 'running', 'a resume', 60_000);

beforeAll(async () => {
  const options = { workerFlags: ['--volumes-dir', claim], cluster: { drainTimeout: '1s' }, lease: '4s' };
  cluster = await TestCluster.start({ config: CONFIG, replicas: 2, ...options });
  pointAt(cluster);
  await admin('POST', '/volumes', { name: 'shared', sizeBytes: 2 ** 25 });
  const mounts = { volumeMounts: { '/data': 'shared' } };
  [kernel, container, resting, ...holders] = await Promise.all(
    [{ policy: 'kernel' }, {}, {}, mounts, mounts].map(create),
  );
  app = new App(cluster, 'site');
  [session] = await Promise.all([
    clientOf(cluster).sessions.create({ template: 'minimal', command: sh(AGENT), restarts: 0 }),
    app.deploy('1', { template: 'minimal', command: SERVER, port: 3000 }),
    kernel.commands.run('exec sleep 600', { background: true, timeoutMs: 0 }),
    output(resting, 'echo resting > note').then(() => resting.pause()),
    output(container, 'echo container > note'),
    output(holders[0], 'echo volume > /data/note'),
  ]);
  before = { kernel: await describe(kernel), container: await describe(container), served: await app.ask() };
}, 180_000);

afterAll(async () => {
  await cluster?.destroy();
  rmSync(claim, { recursive: true });
});

test('with no room elsewhere, a sandbox with its own kernel waits in S3, and all else runs on', async () => {
  await admin('POST', '/workers/worker-1/drain', { timeoutMs: 600_000 });
  await until(async () => (await describe(kernel)).paused?.memoryIn === 'disk', 'its memory to be stored', 60_000);
  expect(await describe(kernel)).toMatchObject({ paused: { cause: 'move' }, endAt: before.kernel.endAt });
  expect([await output(container, 'cat note'), await app.ask()]).toEqual(['container', before.served]);
  expect((await describe(resting)).paused.memoryIn).toBe('ram');
});

test('the next leader carries on: processes move with their memory, and a deployment switches over', async () => {
  await cluster.signal('SIGKILL');
  await cluster.leader();
  await cluster.addWorker();
  await untilRunning(kernel);
  expect((await kernel.commands.list()).map(({ args }) => args.at(-1))).toEqual(['exec sleep 600']);
  expect(await describe(kernel)).toMatchObject({ startedAt: before.kernel.startedAt, endAt: before.kernel.endAt });
  const served = await until(async () => app.ask().then((id) => id !== before.served && id), 'the switch', 60_000);
  expect(served).toMatch(/^\w+$/);
});

test('at the timeout containers move by their files, which is on record and told to an open call', async () => {
  cut = (await container.commands.run('sleep 600', { background: true, timeoutMs: 0 })).wait().catch((error) => error);
  await admin('POST', '/workers/worker-1/drain', { timeoutMs: 0 });
  expect((await cut).message).toContain(
    'its worker is being drained. Its files are kept, but its processes have ended',
  );
  expect(await output(container, 'cat note')).toBe('container');
  expect((await describe(container)).endAt).toBe(before.container.endAt);
  const events = await admin('GET', `/audit?type=sandbox.move&sandbox=${container.sandboxId}`);
  expect(events.map(({ details }) => details)).toEqual([{ worker: 'worker-1', way: 'files' }]);
  await until(async () => (await workerRow('worker-1')).drain.remaining === 0, 'the worker to be empty', 60_000);
});

test('nothing is lost with the drained worker: not a paused sandbox, a session or a volume', async () => {
  await cluster.workers[0].destroy();
  await untilPrinted(cluster, session, 'runs: 2');
  expect(await clientOf(cluster).sessions.get(session.id)).toMatchObject({ state: 'running', restarts: 0 });
  await Promise.all(holders.map(untilRunning));
  await output(holders[0], 'echo again >> /data/note');
  expect(await output(holders[1], 'cat /data/note')).toBe('volume\nagain');
  expect((await describe(resting)).paused).toMatchObject({ lostBecause: 'its worker worker-1 was drained' });
  await admin('POST', `/sandboxes/${resting.sandboxId}/resume`, { filesOnly: true });
  expect(await output(resting, 'cat note')).toBe('resting');
});

test('a worker that is told to stop drains itself and exits, and its volumes stay', async () => {
  const [, worker] = cluster.workers;
  await Promise.all([kernel, resting, ...holders].map((sandbox) => sandbox.kill()));
  await Promise.all([app.api.remove('site'), clientOf(cluster).sessions.stop(session.id)]);
  await worker.signal('SIGTERM');
  expect(worker.process.exitCode).toBe(0);
  expect((await describe(container)).paused).toMatchObject({ cause: 'move' });
  expect(readdirSync(`${claim}/volumes`)).toHaveLength(1);
});
