import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Sandbox } from 'e2b';
import { describe, expect, test } from 'vitest';
import { auditOf, output, ownServer, sandboxOn, useServer } from './support/fixtures.ts';
import { leftovers } from './support/leftovers.ts';
import { until } from './support/server.ts';
import { groupOfSandbox, meter, powerCycle, stateOf, stored } from './support/state.ts';

const CONFIG = `
pools: [{ size: 1 }]
policies:
  dozing: { idle: 1s }
  brief: { limits: { lifetime: 10m } }
`;
const SERVE =
  'python -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000 >/dev/null; do sleep 0.05; done; echo $!';

const pausedBy = (server, sandbox) => until(async () => (await stateOf(server, sandbox)) === 'paused', 'the pause');
const preview = (server, { sandboxId, trafficAccessToken }, token = trafficAccessToken) =>
  fetch(server.url, {
    headers: { 'E2b-Sandbox-Id': sandboxId, 'E2b-Sandbox-Port': '8000', 'E2B-Traffic-Access-Token': token },
  });

describe.each(['direct', 'socket'])('with the worker reached %s', (seam) => {
  const server = useServer({ config: CONFIG, env: { STOCKADE_SEAM: seam } });

  test('a pause stops processes and keeps them, with their pids and their ports', async () => {
    const sandbox = await sandboxOn(server);
    const pid = await output(sandbox, SERVE);
    const group = await groupOfSandbox(server, sandbox);
    const spinning = await sandbox.commands.run('while :; do :; done', { background: true });
    expect([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()]).toEqual([true, false, false]);
    await expect(spinning.wait()).rejects.toThrow('paused');
    const before = meter.cpuMs(group);
    await expect(sandbox.commands.run('true')).rejects.toThrow();
    expect((await preview(server, sandbox)).status).toBe(502);
    const listed = async (state) =>
      (await Sandbox.list({ ...server.sdk, query: { state: [state] } }).nextItems()).map(({ sandboxId }) => sandboxId);
    expect([await listed('paused'), await listed('running')]).toEqual([[sandbox.sandboxId], []]);
    expect(meter.cpuMs(group)).toBe(before);

    await sandbox.connect();
    expect(await output(sandbox, 'pgrep -f http.serve[r]')).toBe(pid);
    expect((await preview(server, sandbox)).status).toBe(200);
    expect(await sandbox.commands.kill(spinning.pid)).toBe(true);
  });

  test('writes survive a pause with processes, one with files only, and one by timeout', async () => {
    const settings = {
      envs: { KEPT: 'yes' },
      metadata: { a: 'b' },
      network: { allowOut: ['ok.test'] },
      lifecycle: { onTimeout: 'pause' },
    };
    const sandbox = await sandboxOn(server, settings);
    const { endAt: _, startedAt: __, ...info } = await sandbox.getInfo();
    await output(sandbox, 'echo 1 >>log; setsid sleep 999 >/dev/null 2>&1 &');
    await sandbox.pause();
    await sandbox.connect();
    expect(await output(sandbox, 'echo 2 >>log; pgrep -c sleep')).toBe('1\n');
    await sandbox.pause({ keepMemory: false });
    await sandbox.connect();
    expect(await output(sandbox, 'echo 3 >>log; pgrep -c sleep; true')).toBe('0\n');
    await sandbox.setTimeout(1000);
    await pausedBy(server, sandbox);
    await sandbox.connect();
    expect(await output(sandbox, 'cat log; echo $KEPT $E2B_SANDBOX_ID')).toBe(`1\n2\n3\nyes ${sandbox.sandboxId}\n`);
    expect(await sandbox.getInfo()).toMatchObject(info);
    expect(await output(sandbox, 'getent hosts ok.test >/dev/null; echo $?; getent hosts no.test; echo $?')).toBe(
      '0\n2\n',
    );
    const events = await auditOf(server, `sandbox=${sandbox.sandboxId}&type=sandbox.pause`);
    expect(events.map(({ details }) => `${details.cause} ${details.memory}`).sort()).toEqual([
      'request dropped',
      'request kept',
      'timeout kept',
    ]);
  });

  test('an idle sandbox pauses, wakes on the next call, and keeps its deadline', async () => {
    const sandbox = await sandboxOn(server, { policy: 'dozing' });
    const { endAt } = await sandbox.getInfo();
    const pid = await output(sandbox, SERVE);
    await pausedBy(server, sandbox);
    expect(await sandbox.isRunning()).toBe(true);
    expect(await output(sandbox, 'pgrep -f http.serve[r]')).toBe(pid);
    await pausedBy(server, sandbox);
    expect((await preview(server, sandbox)).status).toBe(200);
    expect((await sandbox.getInfo()).endAt).toEqual(endAt);
    await pausedBy(server, sandbox);
    await sandbox.setTimeout(1000);
    await until(async () => (await stateOf(server, sandbox)) === undefined, 'its end');
  });
});

describe('on one server', () => {
  const server = useServer({ config: CONFIG });

  test('a command that waits, or a process that works, is not idle', async () => {
    const [waiting, working] = await Promise.all([1, 2].map(() => sandboxOn(server, { policy: 'dozing' })));
    await output(working, 'setsid sh -c "while :; do :; done" >/dev/null 2>&1 &');
    expect(await output(waiting, 'sleep 3; echo done')).toBe('done\n');
    for (const { sandboxId } of [waiting, working])
      expect(await auditOf(server, `sandbox=${sandboxId}&type=sandbox.pause`)).toEqual([]);
  });

  test('with autoResume, a request that has its token wakes it, and no other does', async () => {
    const sandbox = await sandboxOn(server, { lifecycle: { onTimeout: 'pause', autoResume: true } });
    await output(sandbox, SERVE);
    await sandbox.pause();
    expect((await preview(server, sandbox, 'wrong')).status).toBe(403);
    expect(await stateOf(server, sandbox)).toBe('paused');
    expect((await preview(server, sandbox)).status).toBe(200);
    await sandbox.setTimeout(1000);
    await pausedBy(server, sandbox);
    expect(await Promise.all([1, 2, 3].map((n) => output(sandbox, `echo ${n}`)))).toEqual(['1\n', '2\n', '3\n']);
    expect((await sandbox.getInfo()).endAt - Date.now()).toBeGreaterThan(280_000);
  });

  test('a timeout can keep files only, and a resume can let processes go', async () => {
    const sandbox = await sandboxOn(server, { lifecycle: { onTimeout: { action: 'pause', keepMemory: false } } });
    const start = 'setsid sleep 999 >/dev/null 2>&1 & echo x >>log';
    const look = 'cat log; pgrep sleep; true';
    await output(sandbox, start);
    await sandbox.setTimeout(1000);
    await pausedBy(server, sandbox);
    await sandbox.connect();
    expect(await output(sandbox, look)).toBe('x\n');
    await output(sandbox, start);
    await sandbox.pause();
    await sandbox.connect({ onResume: 'reboot' });
    expect(await output(sandbox, look)).toBe('x\nx\n');
  });

  test('a resume is held to the policy, and a freeze is not got round by one', async () => {
    const sandbox = await sandboxOn(server, { policy: 'brief' });
    const path = `/stockade/v1/sandboxes/${sandbox.sandboxId}`;
    await sandbox.pause();
    await expect(sandbox.connect({ timeoutMs: 3_600_000 })).rejects.toThrow('limits lifetime to 10m');
    await expect(sandbox.setTimeout(5000)).rejects.toThrow('is paused');
    expect((await server.cli(['exec', sandbox.sandboxId, '--', 'true'])).stderr).toContain(
      `stockade resume ${sandbox.sandboxId}`,
    );
    await server.api('POST', `${path}/freeze`);
    await expect(sandbox.connect({ onResume: 'reboot' })).rejects.toThrow('was frozen');
    await expect(sandbox.pause({ keepMemory: false })).rejects.toThrow('was frozen');
    await server.api('POST', `${path}/thaw`);
    expect(await stateOf(server, sandbox)).toBe('paused');
    await sandbox.connect();
    expect(await output(sandbox, 'echo ok')).toBe('ok\n');
  });

  test('a frozen sandbox counts against the memory quota, and one with only files does not', async () => {
    const { body } = await server.api('POST', '/stockade/v1/keys', {
      body: { name: 'q', role: 'runner', project: 'quota' },
    });
    await server.cli(['projects', 'set', 'quota', '--memory', '2GiB']);
    const first = await sandboxOn(server, { apiKey: body.key });
    const create = () => server.api('POST', '/v2/sandboxes', { key: body.key, body: { templateID: 'base' } });
    await first.pause();
    expect((await create()).status).toBe(429);
    await first.pause({ keepMemory: false });
    const second = await create();
    expect(second.status).toBe(201);
    const resume = () => server.api('POST', `/v2/sandboxes/${first.sandboxId}/connect`, { key: body.key, body: {} });
    expect((await resume()).body.message).toContain('memory quota');
    await server.api('DELETE', `/sandboxes/${second.body.sandboxID}`, { key: body.key });
    expect((await resume()).status).toBe(201);
  });

  test('a paused sandbox gives back its file cache', async () => {
    const sandbox = await sandboxOn(server);
    const group = await groupOfSandbox(server, sandbox);
    await output(sandbox, 'head -c 100M /dev/urandom >big');
    expect(meter.memory(group).cacheBytes).toBeGreaterThan(90e6);
    await sandbox.pause();
    await until(() => meter.memory(group).cacheBytes < 10e6, 'the cache to go');
    await sandbox.connect();
    expect(await output(sandbox, 'wc -c <big')).toBe('104857600\n');
  });

  test('the CLI pauses and resumes, and says whether memory was kept', async () => {
    const { sandboxId: id } = await sandboxOn(server);
    expect((await server.cli(['pause', id])).stderr).toContain('with its memory');
    expect((await server.cli(['ls'])).stdout).toMatch(new RegExp(`${id} +paused`));
    expect((await server.cli(['resume', id])).stderr).toContain('with its memory');
    expect((await server.cli(['pause', '--files-only', id])).stderr).toContain('files only');
    expect(JSON.parse((await server.cli(['resume', '--json', id])).stdout)).toMatchObject({
      id,
      state: 'running',
      memoryKept: false,
    });
  });
});

test('with the server down, a sandbox that pauses at its timeout is frozen then, and not ended', async () => {
  const server = await ownServer({ config: 'pools: []' });
  const sandbox = await server.create({ lifecycle: { onTimeout: 'pause' } });
  const group = await groupOfSandbox(server, sandbox);
  await output(sandbox, 'setsid sh -c "while :; do :; done" >/dev/null 2>&1 &');
  await sandbox.setTimeout(1000);
  await server.signal('SIGKILL');
  await until(async () => meter.cpuMs(group) === (await sleep(200).then(() => meter.cpuMs(group))), 'the freeze');
  await server.start();
  await pausedBy(server, sandbox);
  await sandbox.connect();
  expect(await output(sandbox, 'pgrep -cx sh')).toBe('1\n');
});

test('files survive a reboot, a resume says that processes were lost, and a kill leaves nothing', async () => {
  const server = await ownServer({ config: 'pools: []' });
  const [frozen, filed, pausing, plain] = await Promise.all(
    [{}, {}, { lifecycle: { onTimeout: 'pause' } }, {}].map((options) =>
      server.create({ ...options, envs: { V: 'a-value' } }),
    ),
  );
  for (const sandbox of [frozen, filed, pausing]) await output(sandbox, 'echo kept >f; sync f .');
  await frozen.pause();
  await filed.pause({ keepMemory: false });
  await powerCycle(server);
  expect(await stateOf(server, plain)).toBeUndefined();
  await filed.connect();
  for (const sandbox of [frozen, pausing]) {
    await expect(sandbox.connect()).rejects.toThrow(/processes were lost.*--files-only/);
    await sandbox.connect({ onResume: 'reboot' });
  }
  for (const sandbox of [frozen, filed, pausing])
    expect(await output(sandbox, 'cat f; echo $V')).toBe('kept\na-value\n');
  for (const file of ['stockade.db', 'stockade.db-wal'])
    expect(readFileSync(`${server.stateDir}/${file}`).includes('a-value')).toBe(false);
  await frozen.pause();
  await filed.pause({ keepMemory: false });
  for (const sandbox of [frozen, filed, pausing]) expect(await sandbox.kill()).toBe(true);
  expect(stored(server)).toEqual({});
  await until(() => Object.keys(leftovers(server)).length === 0, 'the clean-up');
});
