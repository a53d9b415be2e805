import { setTimeout as sleep } from 'node:timers/promises';
import { NotFoundError, Sandbox, TimeoutError } from 'e2b';
import { expect, test } from 'vitest';
import { output, sandboxOn } from '../support/fixtures.ts';
import { until } from '../support/server.ts';

const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000;

export function lifecycleContract({ server, differs, sized }) {
  test('a sandbox is described as it was made', async () => {
    const sandbox = await sandboxOn(server, { metadata: { team: 'a' }, allowInternetAccess: false });
    expect(await sandbox.getInfo()).toMatchObject({
      sandboxId: sandbox.sandboxId,
      templateId: 'base',
      name: 'base',
      state: 'running',
      metadata: { team: 'a' },
      cpuCount: sized(2, 1),
      memoryMB: 2048,
      allowInternetAccess: false,
    });
    expect(await secondsLeft(sandbox)).toBeCloseTo(295, -1.1);
    expect(await sandbox.isRunning()).toBe(true);
  });

  test('the v1 routes create with 15 seconds, connect and list', async () => {
    const created = await server.api('POST', '/sandboxes', { body: { templateID: 'base', secure: false } });
    expect(created).toMatchObject({ status: 201, body: { clientID: expect.any(String), envdVersion: '0.6.13' } });
    const path = `/sandboxes/${created.body.sandboxID}`;
    const { startedAt, endAt } = (await server.api('GET', path)).body;
    expect(Date.parse(endAt) - Date.parse(startedAt)).toBe(15_000);
    expect(await server.api('POST', `${path}/connect`, { body: { timeout: 60 } })).toMatchObject({
      status: 200,
      body: created.body,
    });
    expect((await server.api('POST', `${path}/refreshes`, { body: { duration: 600 } })).status).toBe(204);
    const listed = (await server.api('GET', '/sandboxes')).body.find(
      ({ sandboxID }) => sandboxID === created.body.sandboxID,
    );
    expect(Date.parse(listed.endAt) - Date.now()).toBeGreaterThan(500_000);
    expect((await server.api('DELETE', path)).status).toBe(204);
  });

  test('connecting reaches the same sandbox, and never moves its deadline earlier', async () => {
    const sandbox = await sandboxOn(server, { timeoutMs: 1_800_000 });
    await sandbox.files.write('note', 'kept');
    const again = await Sandbox.connect(sandbox.sandboxId, server.sdk);
    expect(await again.files.read('note')).toBe('kept');
    expect(await secondsLeft(sandbox)).toBeGreaterThan(1700);
    await Sandbox.connect(sandbox.sandboxId, { ...server.sdk, timeoutMs: 3_600_000 });
    expect(await secondsLeft(sandbox)).toBeGreaterThan(3500);
  });

  test('at its deadline a sandbox ends, and a running command is told why', async () => {
    const sandbox = await sandboxOn(server);
    await sandbox.setTimeout(1000);
    const error = await sandbox.commands.run('sleep 30').catch((failure) => failure);
    expect(error).toBeInstanceOf(TimeoutError);
    expect(error.message).toContain('the limit on its lifetime');
    expect(await sandbox.isRunning()).toBe(false);
    await expect(sandbox.getInfo()).rejects.toThrow(NotFoundError);
  });

  test('a deadline that was put off does not fire', async () => {
    const sandbox = await sandboxOn(server, { timeoutMs: 2000 });
    await sandbox.setTimeout(60_000);
    await sleep(5500);
    expect(await output(sandbox, 'echo alive')).toBe('alive\n');
  });

  test("no timeout passes the policy's lifetime", async () => {
    await expect(server.create({ policy: 'brief', timeoutMs: 120_000 })).rejects.toThrow('limits lifetime to 1m');
    const sandbox = await sandboxOn(server, { policy: 'brief' });
    await expect(sandbox.setTimeout(120_000)).rejects.toThrow('limits lifetime to 1m');
    await Sandbox.connect(sandbox.sandboxId, server.sdk);
    expect(await secondsLeft(sandbox)).toBeLessThanOrEqual(60);
  });

  test('killing ends open streams, and a second kill finds nothing', async () => {
    const sandbox = await server.create();
    const command = await sandbox.commands.run('sleep 30', { background: true });
    const ended = command.wait().catch((error) => error);
    expect(await sandbox.kill()).toBe(true);
    expect(await ended).toBeInstanceOf(TimeoutError);
    expect(await sandbox.kill()).toBe(false);
    await expect(sandbox.files.read('x')).rejects.toThrow('The sandbox was not found');
    await expect(Sandbox.connect(sandbox.sandboxId, server.sdk)).rejects.toThrow(NotFoundError);
  });

  test('lists filter by metadata and state, newest first, in pages', async () => {
    const metadata = { 'a b': 'c&d=%41+é' };
    const ids = [];
    for (let count = 0; count < 3; count++) {
      ids.unshift((await sandboxOn(server, { metadata })).sandboxId);
      await sleep(2);
    }
    await sandboxOn(server, { metadata: { 'a b': 'c' } });
    const paginator = Sandbox.list({ ...server.sdk, query: { metadata, state: ['running', 'paused'] }, limit: 2 });
    const pages = [];
    while (paginator.hasNext) pages.push((await paginator.nextItems()).map(({ sandboxId }) => sandboxId));
    expect(pages).toEqual([ids.slice(0, 2), ids.slice(2)]);
    expect(await Sandbox.list({ ...server.sdk, query: { state: ['paused'] } }).nextItems()).toEqual([]);
  });

  differs('memoryMetric', async () => {
    const sandbox = await sandboxOn(server);
    await sandbox.commands.run(
      'dd if=/dev/zero of=big bs=5M count=20; dd if=/dev/zero of=/dev/shm/held bs=5M count=12',
    );
    const isCurrent = (sample) => sample.memUsed > 60e6 && sample.diskUsed > 100e6;
    const sample = await until(async () => (await sandbox.getMetrics()).find(isCurrent), 'a sample');
    expect(sample).toMatchObject({ cpuCount: sized(2, 1), memTotal: 2 * 2 ** 30, diskTotal: 10 * 2 ** 30 });
    expect((await sandbox.getMetrics()).some(({ cpuUsedPct }) => cpuUsedPct > 0)).toBe(true);
    expect(await sandbox.getMetrics({ end: new Date(Date.now() - 60_000) })).toEqual([]);
    const many = await server.api('GET', `/sandboxes/metrics?sandbox_ids=${sandbox.sandboxId},unknown`);
    expect(Object.keys(many.body.sandboxes)).toEqual([sandbox.sandboxId]);
    return sample.memUsed < 160e6 ? 'less than both files' : 'more than both files';
  });

  test('logs tell what happened, also after the end', async () => {
    const sandbox = await server.create();
    await sandbox.commands.run('echo first');
    await sandbox.kill();
    const path = `/sandboxes/${sandbox.sandboxId}/logs`;
    const { logs, logEntries } = (await server.api('GET', path)).body;
    expect(logEntries.map(({ fields }) => fields.event)).toEqual([
      'sandbox.create',
      'command.start',
      'command.end',
      'sandbox.end',
    ]);
    expect(JSON.parse(logs[1].line)).toMatchObject({ level: 'info', message: 'Running as user: echo first' });
    const messages = async (query) =>
      (await server.api('GET', `/v2${path}?${query}`)).body.logs.map(({ message }) => message);
    expect(await messages('direction=backward&limit=1')).toEqual(['The sandbox ended because it was killed']);
    expect(await messages('search=first')).toEqual(['Running as user: echo first']);
    expect(await messages('level=error')).toEqual([]);
  });
}
