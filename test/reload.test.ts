import { appendFileSync, cpSync, renameSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { dirname } from 'node:path';
import { expect, test } from 'vitest';
import { auditOf, output, ownServer, sandboxOn } from './support/fixtures.ts';
import { scratchDirectory } from './support/scratch.ts';
import { attempt, run, STOCKADE, until } from './support/server.ts';
import { useListener, useUpstream } from './support/upstream.ts';

const echo = await useListener(createServer((socket) => socket.pipe(socket)));
const web = await useUpstream();

const WEB = `{ allow: web.test, via: "${web.via}" }`;
const ECHO = `{ allow: "echo.test:7", via: "${echo.via}" }`;
const configWith = (rules, more = '') =>
  `pools: []\ndefaultPolicy: agent\npolicies:\n  agent:\n    network: [${rules}]\n${more}`;

function reload(server, config) {
  writeFileSync(server.configPath, config);
  return server.cli(['reload']);
}

const reachesWeb = async (sandbox) => (await attempt(sandbox, 'curl -fsS http://web.test/')).stdout === 'ok';
const reloadsOf = (server) => auditOf(server, 'type=config.reload');

test('a reload applies to running sandboxes, and closes the connections that it no longer allows', async () => {
  const server = await ownServer({ config: configWith([ECHO]) });
  const sandbox = await sandboxOn(server);
  const script = 'exec 3<>/dev/tcp/echo.test/7; echo hi >&3; cat <&3; echo closed';
  const holder = await sandbox.commands.run(script, { background: true });
  await until(() => holder.stdout === 'hi\n', 'the echo');
  expect(await reachesWeb(sandbox)).toBe(false);

  expect(await reload(server, configWith([ECHO, WEB]))).toEqual({
    status: 0,
    stdout: '',
    stderr: `stockade: reloaded ${server.configPath}; changed: policies\n`,
  });
  expect([await reachesWeb(sandbox), echo.open.size]).toEqual([true, 1]);

  expect((await reload(server, configWith([WEB]))).status).toBe(0);
  expect((await holder.wait()).stdout).toBe('hi\nclosed\n');
  await until(() => echo.open.size === 0, 'the far end to close');
  await attempt(sandbox, script);
  expect(echo.connections).toBe(1);
});

test('a bad file changes nothing, and is named with its line and key', async () => {
  const server = await ownServer({ config: configWith([WEB]) });
  const sandbox = await sandboxOn(server);
  expect(await reload(server, configWith([], '    limits: { memroy: 1GiB }'))).toMatchObject({
    status: 125,
    stderr: expect.stringContaining(`${server.configPath}:6: policies.agent.limits.memroy: unknown key`),
  });
  renameSync(server.configPath, `${server.configPath}.moved`);
  expect((await server.cli(['reload'])).stderr).toContain('Cannot read the config');
  expect([await reachesWeb(sandbox), await reloadsOf(server)]).toEqual([true, []]);
});

test('a master key that cannot take over changes nothing else either', async () => {
  const server = await ownServer({ config: configWith([]), env: { STOCKADE_MASTER_KEY: 'a'.repeat(64) } });
  writeFileSync(`${server.home}/other.key`, 'b'.repeat(64));
  const { stderr } = await reload(server, configWith([WEB], 'secrets: { masterKeyFile: other.key }'));
  expect(stderr).toContain('not the one');
  expect([await reachesWeb(await sandboxOn(server)), await reloadsOf(server)]).toEqual([false, []]);
});

test('limits hold for new sandboxes, and what needs a restart keeps its old value and says so', async () => {
  const server = await ownServer({ config: configWith([]) });
  const before = await sandboxOn(server);
  const more =
    '    limits: { processes: 99 }\nhost: { maxSandboxes: 1 }\ngate: { proxy: "http://me:hunter2@proxy.test" }';
  const { stderr } = await reload(server, configWith([], more));
  expect(stderr).toMatch(/changed: policies, gate\n.*"host" keeps its old values until the server is restarted\n$/);
  const limitOf = (sandbox) => output(sandbox, 'find /sys/fs/cgroup -name pids.max | xargs cat');
  expect([await limitOf(before), await limitOf(await sandboxOn(server))]).toEqual(['1024\n', '99\n']);
  const [record] = await reloadsOf(server);
  expect(record.details.config).toMatchObject({
    host: { maxSandboxes: 2048 },
    gate: { proxy: { host: 'proxy.test' } },
  });
  expect(JSON.stringify(record)).not.toContain('hunter2');
});

test('only an operator can replace the config, and only over the socket in the data directory', async () => {
  const server = await ownServer({ config: configWith([]) });
  expect(await server.api('POST', '/stockade/v1/config/reload', { body: {} })).toMatchObject({
    status: 403,
    body: { message: expect.stringContaining('cannot be replaced over the network') },
  });
  const runner = JSON.parse((await server.cli(['env', '--json'])).stdout).E2B_API_KEY;
  const refused = await server.cli(['reload'], { env: { STOCKADE_API_KEY: runner } });
  expect([refused.stderr, await reloadsOf(server)]).toEqual([expect.stringContaining('needs an admin key'), []]);
});

test('a reload from another build is refused', async () => {
  const server = await ownServer({ config: configWith([]) });
  const dist = scratchDirectory();
  cpSync(`${dirname(STOCKADE)}/dist`, dist, { recursive: true });
  const reloadFromCopy = () => run(process.execPath, [`${dist}/cli.mjs`, 'reload'], { env: server.env });
  expect((await reloadFromCopy()).stderr).toContain('nothing changed');
  appendFileSync(`${dist}/server.mjs`, '// newer\n');
  expect(await reloadFromCopy()).toMatchObject({ status: 125, stderr: expect.stringContaining('another build') });
  expect(await reloadsOf(server)).toHaveLength(1);
});
