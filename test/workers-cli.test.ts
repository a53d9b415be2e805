import { existsSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { TestCluster } from './support/cluster.ts';
import { TestWorker } from './support/cluster-members.ts';
import { auditOf, output } from './support/fixtures.ts';
import { until } from './support/server.ts';

const cluster = new TestCluster({ workers: 0, lease: '3s', config: 'pools: []' });
beforeAll(() => cluster.start());
afterAll(() => cluster.destroy());

const workers = (...args) => cluster.cli(['workers', ...args]);
const admin = (method, path, options) => cluster.api(method, `/stockade/v1${path}`, options);

test("only the operator's key reaches the workers", async () => {
  await admin('PUT', '/projects/tenant', { body: {} });
  const { key } = (await admin('POST', '/keys', { body: { project: 'tenant', role: 'admin' } })).body;
  const routes = ['GET ', 'GET /a', 'POST /tokens', 'POST /a/drain', 'POST /a/uncordon', 'DELETE /a'];
  for (const [method, path] of routes.map((route) => route.split(' '))) {
    const body = method === 'POST' ? {} : undefined;
    expect((await admin(method, `/workers${path}`, { key, body })).status, path).toBe(403);
  }
  expect((await admin('POST', '/workers/tokens', { body: { name: 'Not/a name' } })).status).toBe(400);
  expect((await admin('DELETE', '/workers/nobody')).status).toBe(404);
});

test('a machine is added, drained, uncordoned and removed, and then destroys its sandboxes', async () => {
  const made = await workers('token', 'rack-1');
  expect(made.stderr).toContain(`--join ${cluster.workerUrl}`);
  const machine = Object.assign(new TestWorker(cluster, 'rack-1'), { token: made.stdout.trim() });
  cluster.workers.push(machine);
  await machine.start();
  expect((await workers('drain', 'rack-1')).stderr).toContain('rack-1 is empty');
  expect((await workers('ls')).stdout).toMatch(/^rack-1 +machine +\w+, drained +0 /m);
  expect((await workers('uncordon', 'rack-1')).status).toBe(0);
  const sandbox = await cluster.create();
  expect(await output(sandbox, 'echo here')).toBe('here\n');
  expect((await admin('DELETE', '/workers/rack-1')).status).toBe(409);
  expect(await workers('rm', '--force', 'rack-1')).toMatchObject({ status: 0 });
  expect(await machine.exited).toEqual([1, null]);
  expect(machine.log).toContain('was removed from the cluster');
  await until(() => !existsSync(machine.runDir), 'its jailer to be left with nothing');
  expect([(await admin('GET', '/workers')).body, await sandbox.isRunning()]).toEqual([[], false]);
  const types = (await auditOf(cluster, 'type=worker')).map(({ type }) => type.slice('worker.'.length));
  expect(types).toEqual(expect.arrayContaining(['token', 'enrol', 'join', 'drain', 'revoke', 'forget']));
});
