import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { Template } from 'e2b';
import { expect, test } from 'vitest';
import { attemptBuild, build, filesWith, keyOf, newMarker, startBuild, upload } from './support/builds.ts';
import { auditOf, guestPids, output, sandboxOn, useServer } from './support/fixtures.ts';
import { until } from './support/server.ts';

const CONFIG = 'pools: []\npolicies: { small: { limits: { disk: 32MiB } } }\n';
const FIRST = 'FROM base\nRUN echo old >/version';
const server = useServer({ config: CONFIG });
const versionOf = async (template) => output(await sandboxOn(server, { template }), 'cat /version');

async function restart(signal, config = CONFIG) {
  await server.signal(signal);
  server.config = config;
  await server.start();
}

test.each(['SIGKILL', 'SIGTERM'])(
  'a build that %s cuts is reported as failed, and leaves the old version',
  async (signal) => {
    await build(server, FIRST, { name: 'app' });
    const slow = Template().fromBaseImage().runCmd('echo new >/version; echo begun; sleep 600', { user: 'root' });
    const cut = await Template.buildInBackground(slow, 'app', server.sdk);
    const status = () => Template.getBuildStatus(cut, server.sdk);
    await until(async () => (await status()).logEntries.some(({ message }) => message === 'begun'), 'the step');
    writeFileSync(`${server.stateDir}/uploads/left.part`, 'half');
    await restart(signal);
    expect(await status()).toMatchObject({
      status: 'error',
      reason: { message: expect.stringContaining('server stopped') },
    });
    expect((await auditOf(server, 'type=template.fail')).map(({ details }) => details.build)).toContain(cut.buildId);
    expect(readdirSync(`${server.stateDir}/uploads`)).toEqual([]);
    await until(() => guestPids(server).length === 0, 'the step to end');
    expect(await versionOf('app')).toBe('old\n');
    expect((await build(server, FIRST, { name: 'app' })).steps[1].cached).toBe(true);
  },
);

test('a step that fills its disk fails with the reason, and leaves the old version', async () => {
  const { error } = await attemptBuild(server, 'FROM base\nRUN cat /dev/zero >/version', {
    name: 'app',
    policy: 'small',
  });
  expect(error.message).toContain('disk limit of 32MiB was reached');
  expect(await versionOf('app')).toBe('old\n');
});

test('a cached step whose layer has gone is run again', async () => {
  const marker = newMarker();
  const dockerfile = 'FROM base\nCOPY f /f\nRUN cat /f; false';
  await attemptBuild(server, dockerfile, { files: { f: marker } });
  await server.signal('SIGTERM');
  for (const path of await filesWith(server, marker)) rmSync(path);
  await server.start();
  expect((await attemptBuild(server, dockerfile, { files: { f: marker } })).output).toBe(`${marker}\n`);
});

test('a build whose key is revoked publishes nothing', async () => {
  const { id, key } = await keyOf(server);
  const building = startBuild(server, 'FROM base\nRUN echo begun; sleep 1', { name: 'app', key });
  await until(() => building.output, 'the step');
  await server.api('DELETE', `/stockade/v1/keys/${id}`);
  expect((await building.ended).error.message).toContain('no longer valid');
});

test('a step that was changed is kept warm, but not past its template', async () => {
  await restart('SIGTERM', 'pools: [{ size: 1 }]');
  const marker = newMarker();
  const warm = async () =>
    (await server.api('GET', '/stockade/v1/server')).body.pools.filter(({ template }) => template === '(build)');
  const edit = (word) =>
    build(server, `FROM base\nCOPY f /f\nRUN echo ${word} >/version`, { name: 'edited', files: { f: marker } });
  for (const word of ['one', 'two']) await edit(word);
  await until(async () => (await warm())[0]?.ready, 'a warm slot');
  await edit('three');
  const sandbox = await sandboxOn(server, { template: 'edited' });
  expect(await output(sandbox, 'cat /version')).toBe('three\n');
  await sandbox.kill();
  await server.api('DELETE', '/templates/edited');
  expect([await warm(), await filesWith(server, marker)]).toEqual([[], []]);
});

test('a build ends at its time limit', async () => {
  await restart('SIGTERM', `${CONFIG}build: { timeout: 1s }`);
  const { error } = await attemptBuild(server, 'FROM base\nRUN sleep 600');
  expect(error).toMatchObject({ code: 'timeout', message: expect.stringMatching(/line 2: .*longer than 1s/) });
});

test('with the host short of disk, an upload and a build are refused, and the old version stays', async () => {
  await restart('SIGTERM', `${CONFIG}host: { reserve: { disk: 500TiB } }`);
  expect((await upload(server, 'a'.repeat(64), 'bytes')).status).toBe(507);
  expect((await attemptBuild(server, 'FROM base\nRUN echo new >/version', { name: 'app' })).error.message).toMatch(
    /disk/,
  );
  await restart('SIGTERM');
  expect(await versionOf('app')).toBe('old\n');
});
