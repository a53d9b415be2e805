import { statfsSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { findCgroupLayout } from '../src/jailer/cgroup-layout.ts';
import { auditOf, guestPids, output, ownServer } from './support/fixtures.ts';
import { attempt, run, until } from './support/server.ts';

const create = (server, key) => server.api('POST', '/v2/sandboxes', { key, body: { templateID: 'base' } });
const hog = (megabytes) =>
  `python -c "import time; x = b'x' * ${megabytes}_000_000; print(flush=True); time.sleep(60)"`;

function freeMiB() {
  const { bavail, bsize } = statfsSync('/var/lib/stockade');
  return Math.floor((bavail * bsize) / 2 ** 20);
}

test('admission goes by memory in use, not by limits, and a waiting create gets in when some is freed', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { memory: 420MiB, queue: { wait: 3s } }' });
  const idle = [];
  for (let count = 0; count < 6; count++) idle.push(await server.create());
  let holding = false;
  const command = await idle[0].commands.run(hog(280), { background: true, onStdout: () => void (holding = true) });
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

test('a limit over all sandboxes costs only the hog, even one that hides from the kernel behind its neighbours', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { memory: 600MiB }' });
  const [sandbox, neighbour] = [await server.create(), await server.create()];
  await neighbour.commands.run('sleep 60', { background: true });
  const grow = 'import time\nheld = []\nfor _ in range(400): held.append(b"x" * 4_000_000); time.sleep(0.06)';
  const { error } = await attempt(sandbox, `echo 0 >/proc/self/oom_score_adj; python -c '${grow}'`);
  expect(error).toContain('the memory limit over all sandboxes');
  expect([await output(neighbour, 'pgrep -c sleep'), await output(sandbox, 'echo alive')]).toEqual(['1\n', 'alive\n']);
  const group = `${findCgroupLayout().roots.memory}/stockade/${server.instance}`;
  expect(Number((await run('sh', ['-c', 'cat memory.max memory.limit_in_bytes'], { cwd: group })).stdout)).toBe(
    600 * 2 ** 20,
  );
});

test('memory that no command holds costs the sandbox that has it, and not a busy neighbour', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { memory: 260MiB }' });
  const [holder, neighbour] = [await server.create(), await server.create()];
  await neighbour.commands.run('sleep 60', { background: true });
  // Killing the writer may free just enough to spare its sandbox, so it is started again until nothing does.
  const fill = 'for i in $(seq 128); do head -c 2M /dev/zero >$(mktemp -p /dev/shm) || break; sleep 0.03; done';
  const end = await until(async () => {
    await attempt(holder, fill).catch(() => {});
    await sleep(700);
    return (await auditOf(server, 'type=sandbox.end'))[0];
  }, 'an end');
  expect(end).toMatchObject({ sandbox: holder.sandboxId, details: { reason: 'host-memory' } });
  expect(await output(neighbour, 'pgrep -c sleep')).toBe('1\n');
});

test('on a full host the queue is bounded, projects take turns, and the server goes on serving', async () => {
  const server = await ownServer({ config: 'pools: []\nhost: { maxSandboxes: 1, queue: { size: 10, wait: 15s } }' });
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

test('a paused sandbox is not ended for what another writes to their volume', async () => {
  const server = await ownServer({ config: 'pools: []' });
  await server.api('POST', '/stockade/v1/volumes', { body: { name: 'shared' } });
  const [writer, paused] = await Promise.all([1, 2].map(() => server.create({ volumeMounts: { '/v': 'shared' } })));
  await paused.pause();
  await server.signal('SIGTERM');
  server.config = `pools: []\nhost: { reserve: { disk: ${3 * freeMiB()}MiB } }`;
  await server.start();
  await expect(
    writer.commands.run('for i in $(seq 90); do dd if=/dev/zero of=/v/$i bs=10M count=1 conv=fsync; sleep 0.1; done'),
  ).rejects.toThrow("filling the host's disk");
  await paused.connect();
  expect((await paused.commands.run('ls /v/1')).stdout).toBe('/v/1\n');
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

  await idle.commands.run(
    'sleep 2; for i in $(seq 100); do dd if=/dev/zero of=$i bs=10M count=1 conv=fsync; sleep 0.1; done',
    { background: true },
  );
  await server.signal('SIGTERM');
  await until(() => guestPids(server).length === 0, 'the jailer to end it with no server');
});
