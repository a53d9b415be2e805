import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { findCgroupLayout } from '../src/jailer/cgroup-layout.ts';
import { Cgroups } from '../src/jailer/cgroups.ts';
import { TestCluster } from './support/cluster.ts';
import { App } from './support/deployments.ts';
import { auditOf, guestPids, output, slotOf } from './support/fixtures.ts';
import { until } from './support/server.ts';
import { clientOf, logOf, sh, untilPrinted } from './support/sessions.ts';

/** With the agent's own Node, since `minimal` has no language. */
const SERVE_ID = [
  ...['/.stockade/lib/ld.so', '--library-path', '/.stockade/lib', '/.stockade/bin/node', '-e'],
  'http.createServer((_, reply) => reply.end(process.env.E2B_SANDBOX_ID)).listen(3000)',
];

const cluster = new TestCluster({
  lease: '3s',
  config: 'pools: []\npolicies: { app: { previews: token, deploy: allow } }',
});
const app = new App(cluster, 'site');
let first, second, kept, killed, session;

const create = () => cluster.create({ template: 'minimal', timeoutMs: 600_000 });
const lookUp = ({ sandboxId }) => cluster.api('GET', `/sandboxes/${sandboxId}`);
const untilGone = (sandbox) => until(async () => (await lookUp(sandbox)).status === 404, 'its loss', 60_000);

beforeAll(async () => {
  await cluster.start();
  [first] = cluster.workers;
  const agent = { template: 'minimal', command: sh('echo begun; sleep 600'), resume: sh('echo again; sleep 600') };
  [kept, killed, session] = await Promise.all([
    create(),
    create(),
    clientOf(cluster).sessions.create(agent),
    app.deploy('1', { template: 'minimal', policy: 'app', command: SERVE_ID, port: 3000 }),
  ]);
  [second] = await Promise.all([cluster.addWorker(), untilPrinted(cluster, session, 'begun')]);
}, 180_000);
afterAll(() => cluster.destroy());

test('a worker that is silent for less than its lease loses nothing, and a kill is acknowledged when it is back', async () => {
  await first.signal('SIGSTOP');
  const killing = killed.kill();
  const early = await Promise.race([killing, sleep(500, 'waiting')]);
  await first.signal('SIGCONT');
  expect([early, await killing, await output(kept, 'echo here')]).toEqual(['waiting', true, 'here\n']);
  expect(await clientOf(cluster).sessions.get(session.id)).toMatchObject({ restarts: 0 });
});

test('one that is silent for longer has frozen its sandboxes before they are lost, and its work goes on elsewhere', async () => {
  const [slot, served] = await Promise.all([slotOf(kept), app.ask()]);
  await first.signal('SIGSTOP');
  await untilGone(kept);
  expect(new Cgroups(findCgroupLayout(), first.instance).hasFrozen(slot)).toBe(true);
  const [end] = await auditOf(cluster, `sandbox=${kept.sandboxId}&type=sandbox.end`);
  expect(end).toMatchObject({ message: expect.stringContaining('worker-1 was lost'), details: { reason: 'lost' } });

  expect(await untilPrinted(cluster, session, 'again')).toBe('begun\nagain\n');
  expect(JSON.stringify((await logOf(cluster, session)).notices)).toMatch(/newest files were lost with their worker/);
  await until(async () => /^\w+$/.test(await app.ask()), 'the deployment');
  expect(await app.ask()).not.toBe(served);

  await first.signal('SIGCONT');
  await until(() => guestPids(first).length === 0, 'its old sandboxes to be destroyed');
});

test('the sandboxes of a worker that is killed are lost, and a session goes on at one that has come back', async () => {
  const { sandbox: sandboxId } = await clientOf(cluster).sessions.get(session.id);
  await second.destroy();
  await untilPrinted(cluster, session, 'again\nagain\n');
  expect((await lookUp({ sandboxId })).body.message).toMatch(/its worker worker-2 was lost/);
  expect(await auditOf(cluster, 'type=worker.lost')).toHaveLength(2);
});
