import { expect, test } from 'vitest';
import { csvText } from '../src/cli/commands/usage.ts';
import { auditOf, sandboxOn, useServer } from './support/fixtures.ts';

const server = useServer({ config: 'pools: []\npolicies: { default: { limits: { memory: 512MiB } } }' });
const usage = (query, key) => server.api('GET', `/stockade/v1/usage?${query}`, { key });
const timeOf = async ({ sandboxId }) => (await usage(`by=session&session=${sandboxId}`)).body[0];
const burn = (sandbox) => sandbox.commands.run(`python3 -c 'import time\nwhile time.process_time() < 0.3: pass'`);
const secondsSince = (ms) => (Date.now() - ms) / 1000;

test('a sandbox that is killed at once is charged for that moment, by its memory limit', async () => {
  const before = Date.now();
  const sandbox = await server.create();
  await sandbox.commands.run('true');
  await sandbox.kill();
  const most = secondsSince(before);
  const time = await timeOf(sandbox);
  expect(time.runningSeconds).toBeGreaterThan(0);
  expect(time.runningSeconds).toBeLessThanOrEqual(most);
  expect(time.cpuSeconds).toBeGreaterThan(0);
  expect(time.memoryGibSeconds).toBeCloseTo(time.runningSeconds / 2, 5);
  expect(await timeOf(sandbox)).toEqual(time);
});

test('time stops in a pause, and runs on through a kill of the server and a boot from files', async () => {
  const before = Date.now();
  const sandbox = await sandboxOn(server);
  await burn(sandbox);
  await sandbox.pause();
  const pausedAt = Date.now();
  const paused = await timeOf(sandbox);
  expect(paused.cpuSeconds).toBeGreaterThanOrEqual(0.3);
  await server.cli(['usage']);
  expect(await timeOf(sandbox)).toEqual(paused);
  const pausedSeconds = secondsSince(pausedAt);

  await sandbox.connect();
  const resumedAt = Date.now();
  await timeOf(sandbox);
  await burn(sandbox);
  await server.signal('SIGKILL');
  await server.start();
  const least = paused.runningSeconds + secondsSince(resumedAt);
  await sandbox.pause({ keepMemory: false });
  await sandbox.connect();
  await burn(sandbox);
  await sandbox.kill();
  const { cpuSeconds, runningSeconds } = await timeOf(sandbox);
  expect(cpuSeconds).toBeGreaterThanOrEqual(0.9);
  expect(cpuSeconds).toBeLessThan(paused.cpuSeconds * 3 + 0.25);
  expect(runningSeconds).toBeGreaterThanOrEqual(least);
  expect(runningSeconds).toBeLessThanOrEqual(secondsSince(before) - pausedSeconds);
});

test("a project sees its own usage and an operator all, and only an operator sets a project's budget", async () => {
  const set = await server.cli(['projects', 'set', 'acme', '--budget', '$12.5', '--budget-period', 'Day']);
  expect(set.stdout).toContain('$0 of $12.5 today');
  expect((await auditOf(server, 'type=budget.set'))[0].details).toEqual({ budgetUsd: 12.5, budgetPeriod: 'day' });
  const { key } = (await server.api('POST', '/stockade/v1/keys', { body: { project: 'acme', role: 'admin' } })).body;
  const [theirs, ours] = [await sandboxOn(server, { apiKey: key }), await sandboxOn(server)];
  await Promise.all([theirs, ours].map((sandbox) => sandbox.commands.run('true')));
  const ids = async (query, as) => (await usage(query, as)).body.map(({ id }) => id);
  expect(await ids('by=project')).toEqual(['acme', 'default']);
  expect(await ids('by=session', key)).toEqual([`acme:${theirs.sandboxId}`]);
  expect(await ids(`session=${ours.sandboxId}`, key)).toEqual([]);
  expect((await usage('project=default', key)).status).toBe(403);
  expect((await server.api('PUT', '/stockade/v1/projects/acme', { key, body: { budgetUsd: null } })).status).toBe(403);
  expect((await server.cli(['projects', 'set', 'acme', '--budget', 'none'])).stdout).toContain('$0 today');
});

test('the command gives a table, JSON or CSV, for the days that are asked for', async () => {
  await (await sandboxOn(server)).commands.run('true');
  const run = (...args) => server.cli(['usage', '--project', 'default', ...args]);
  expect((await run('--by', 'Model, day')).stdout).toMatch(/^DAY +MODEL +SPEND.*\n[\d-]{10} +\(sandbox time\) +\$0/);
  expect(JSON.parse((await run('--json', '--since', '7d', '--by', 'project')).stdout)).toMatchObject([
    { id: 'default' },
  ]);
  expect((await run('--csv', '--by', 'project')).stdout).toMatch(/^project,usd,calls,.*\n"default",0,0(,[\d.]+){9}\n$/);
  expect((await run('--json', '--until', '2d')).stdout).toBe('[]\n');
  expect((await run('--json', '--since', '2999-01-01')).stdout).toBe('[]\n');
  expect((await run('--since', '2h')).stderr).toContain('kept by the day');
  for (const query of ['since=2030-02-30', 'by=week', 'since=2030-01-02&until=2030-01-01'])
    expect((await usage(query)).status, query).toBe(400);
});

test.each([
  ['=1+1', `"'=1+1"`],
  ['@x', `"'@x"`],
  [' -2', `"' -2"`],
  ['local/x;=1+1;a', `"local/x;'=1+1;a"`],
  ['x;"@y', `"x;'""@y"`],
  ['12e5', `"'12e5"`],
  ['a,"b"', '"a,""b"""'],
  ['2030-01-31', '"2030-01-31"'],
])('%s stays text in a spreadsheet', (text, cell) => expect(csvText(text)).toBe(cell));
