import { readFileSync } from 'node:fs';
import { Sandbox } from 'e2b';
import { expect, onTestFinished, test } from 'vitest';
import { App, appOn, sandboxCount } from './support/deployments.ts';
import { sandboxOn, useServer } from './support/fixtures.ts';
import { leftovers } from './support/leftovers.ts';
import { run, STOCKADE, TestServer, until } from './support/server.ts';
import { clientOf, newKey, sh } from './support/sessions.ts';
import { powerCycle, stored } from './support/state.ts';

const config = 'pools: []\npolicies: { brokered: { deploy: allow, storage: { quota: 1MiB } } }\n';
const server = useServer({ config });
/** With the agent's own Node, since `minimal`, which is quick to back up, has no language. */
const SERVE_PAGE = [
  ...['/.stockade/lib/ld.so', '--library-path', '/.stockade/lib', '/.stockade/bin/node', '-e'],
  'http.createServer((_, reply) => fs.createReadStream("page").pipe(reply)).listen(3000)',
];

test('kill -9 in the middle of swaps leaves the old version or the new, with its processes and log, and no orphan', async () => {
  const before = await appOn(server, 'before', { idleMs: 100, env: { KEY: 'sesame-9' } });
  const after = await appOn(server, 'after', { policy: 'brokered' });
  const source = await sandboxOn(server);
  await after.hold('1');
  await after.deploy('2');
  const boots = await Promise.all([before.ask('/boot'), after.ask('/boot')]);
  const never = { sandbox: source.sandboxId, command: sh('echo begun; sleep 60'), port: 3000 };
  before.deploy('2', never).catch(() => {});
  await new Promise((onProgress) => new App(server, 'first').deploy('1', never, { onProgress }).catch(() => {}));
  await before.untilLogged('begun');
  await source.kill();
  await before.untilState('idle');
  await server.signal('SIGKILL');
  for (const file of ['stockade.db', 'stockade.db-wal'])
    for (const secret of ['sesame-9', before.token, 'holding 1'])
      expect(readFileSync(`${server.stateDir}/${file}`).includes(secret)).toBe(false);
  await server.start();
  expect((await after.api.list()).map(({ name, state, version }) => [name, state, version.number])).toEqual([
    ['after', 'running', 2],
    ['before', 'idle', 1],
  ]);
  expect(await sandboxCount(server)).toBe(2);
  expect(stored(server).layers).toBeUndefined();
  expect(await Promise.all([before.ask('/boot'), after.ask('/boot')])).toEqual(boots);
  for (const app of [before, after]) await app.ask('/say', 'back').then(() => app.untilLogged('back'));
  expect(await before.output()).toBe('up 1\nbegun\nback\n');
  expect(await after.output()).toBe('up 1\nholding 1\nup 2\nback\n');
  expect(await after.ask('/sh', 'printf $SESSION_ID')).toBe(after.first.id);
  for (const app of [before, after]) await app.api.remove(app.name);
  await until(() => Object.keys(leftovers(server)).length === 0, 'nothing to be left');
});

test('after a reboot a running or idle one starts again, and a frozen one waits for an admin', async () => {
  const [running, idle, frozen] = await Promise.all([
    appOn(server, 'running'),
    appOn(server, 'idle', { idleMs: 100 }),
    appOn(server, 'frozen'),
  ]);
  await server.api('POST', `/stockade/v1/sandboxes/${frozen.first.sandbox}/freeze`);
  await idle.untilState('idle');
  await powerCycle(server);
  expect(await Promise.all([running.ask(), idle.ask()])).toEqual(['1', '1']);
  expect(await frozen.ask()).toMatch(/^503.*is frozen/);
  expect(await sandboxCount(server)).toBe(2);
  const { deployments } = clientOf(server, (await newKey(server)).key);
  await expect(deployments.restart('frozen')).rejects.toThrow('This needs an admin key');
  await frozen.api.restart('frozen');
  expect(await frozen.ask()).toBe('1');
});

test('a backup holds every version, and after a restore the deployment waits to be restarted', async () => {
  const source = await Sandbox.create('minimal', server.sdk);
  await source.files.write('page', 'kept');
  const app = await appOn(server, 'saved', { sandbox: source.sandboxId, command: SERVE_PAGE });
  await source.kill();
  await app.deploy('2', { template: 'minimal', idleMs: 100 });
  await app.untilState('idle');
  const file = `${server.home}/all.backup`;
  expect((await server.cli(['backup', file])).stderr).toContain('deployments: 1');
  const place = Object.assign(new TestServer({ config }), { key: server.key });
  onTestFinished(() => place.destroy(), 60_000);
  const args = ['restore', file, '--master-key-file', `${server.stateDir}/master.key`, '--data-dir', place.dataDir];
  expect(await run(STOCKADE, args, { env: { HOME: server.home } })).toMatchObject({ status: 0 });
  await place.start();
  const copy = Object.assign(new App(place, 'saved'), { token: app.token });
  expect(await copy.status()).toMatchObject({ state: 'stopped', problem: expect.stringContaining('backup') });
  await copy.api.rollback('saved');
  expect(await copy.ask()).toBe('kept');
});
