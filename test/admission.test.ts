import { statfsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { auditOf, output, ownServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';

const create = (server, key) => server.api('POST', '/v2/sandboxes', { key, body: { templateID: 'base' } });
const hog = (megabytes) =>
  `python -c "import time; x = b'x' * ${megabytes}_000_000; print(flush=True); time.sleep(60)"`;

function freeMiB() {
  const { bavail, bsize } = statfsSync('/var/lib/stockade');
  return Math.floor((bavail * bsize) / 2 ** 20);
}

test('admission goes by memory in use, not by limits, and a waiting create gets in when some is freed', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { memory: 360MiB, queue: { wait: 3s } }' });
  const idle = [];
  for (let count = 0; count < 6; count++) idle.push(await server.create());
  let holding = false;
  const command = await idle[0].commands.run(hog(290), { background: true, onStdout: () => void (holding = true) });
  await until(() => holding, 'the memory to be taken');
  await sleep(200);

  const refused = await create(server);
  expect([refused.status, refused.headers.get('retry-after'), refused.body.message]).toEqual([
    429,
    '1',
    expect.stringContaining('host.memory'),
  ]);
  const waiting = create(server);
  await sleep(500);
  await command.kill();
  expect((await waiting).status).toBe(201);
});

test('a limit over all sandboxes keeps the reserve, and costs only the hog', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { memory: 300MiB }' });
  const [sandbox, neighbour] = [await server.create(), await server.create()];
  await neighbour.commands.run('sleep 60', { background: true });
  expect((await attempt(sandbox, hog(900))).error).toContain('the memory limit over all sandboxes');
  expect(await output(neighbour, 'pgrep -c sleep')).toBe('1\n');
});

test('on a full host the queue is bounded, projects take turns, and the server goes on serving', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { maxSandboxes: 1, queue: { size: 10, wait: 5s } }' });
  const { key } = (await server.api('POST', '/stockade/v1/keys', { body: { project: 'quiet' } })).body;
  const holder = await server.create();
  const answered = [];
  const flood = Array.from({ length: 200 }, async () => answered.push(await create(server)));
  await until(() => answered.length === 190, 'the overflow to be refused');
  const quiet = create(server, key);
  await until(() => answered.length === 191, 'the newcomer to take a place');
  expect(await output(holder, 'echo fine')).toBe('fine\n');

  await holder.kill();
  const admitted = () => answered.filter(({ status }) => status === 201);
  await until(() => admitted().length === 1, 'the first in line');
  await server.api('DELETE', `/sandboxes/${admitted()[0].body.sandboxID}`);
  expect((await quiet).status).toBe(201);
  await Promise.all(flood);
  expect(answered.filter(({ status }) => status === 429)).toHaveLength(199);
});

test('with the disk reserve gone, creates are refused', async () => {
  const server = await ownServer({ config: `host: { reserve: { disk: ${2 * freeMiB()}MiB }, queue: { wait: 0s } }` });
  expect(await create(server)).toMatchObject({
    status: 429,
    body: { message: expect.stringContaining('host.reserve.disk') },
  });
});

test("a sandbox that eats into the host's disk reserve is ended, and an idle one is not", async () => {
  const server = await ownServer({ config: 'pools: []' });
  const [writer, idle] = [await server.create(), await server.create()];
  await idle.commands.run('head -c 50M /dev/urandom >kept; sync -f kept');
  await server.signal('SIGTERM');
  server.config = `pools: []\nhost: { reserve: { disk: ${3 * freeMiB()}MiB } }`;
  await server.start();
  await expect(
    writer.commands.run('for i in $(seq 100); do dd if=/dev/zero of=$i bs=10M count=1 conv=fsync; sleep 0.1; done'),
  ).rejects.toThrow("filling the host's disk");
  expect((await auditOf(server, 'type=sandbox.end')).map(({ details }) => details.reason)).toEqual(['host-disk']);
  expect(await idle.isRunning()).toBe(true);
});
