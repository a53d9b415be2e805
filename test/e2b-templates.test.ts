import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { Sandbox, Template, waitForFile, waitForPort, waitForProcess, waitForTimeout, waitForURL } from 'e2b';
import { expect, test } from 'vitest';
import { keyOf } from './support/builds.ts';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { useRegistry } from './support/mock-registry.ts';
import { hostProgram, makeImage } from './support/oci-image.ts';
import { scratchDirectory } from './support/scratch.ts';
import { run, until } from './support/server.ts';

const E2B = resolve(import.meta.dirname, '../node_modules/.bin/e2b');
const HASH = 'c'.repeat(64);

const registry = await useRegistry({ login: 'ci:hunter2' });
const server = useServer({ config: `pools: []\n${registry.config}\npolicies: { closed: {} }` });
const base = (options) => Template(options).fromBaseImage();
const inside = async (template, command) => output(await sandboxOn(server, { template }), command);

async function build(template, name, options) {
  const logs = [];
  const info = await Template.build(template, name, {
    ...server.sdk,
    onBuildLogs: ({ message }) => logs.push(message),
    ...options,
  });
  return { ...info, logs };
}

function context() {
  const dir = scratchDirectory();
  mkdirSync(`${dir}/app/deep`, { recursive: true });
  for (const name of ['app/deep/a.txt', 'b.txt', 'c.txt']) writeFileSync(`${dir}/${name}`, `${name}\n`);
  symlinkSync('deep/a.txt', `${dir}/app/link`);
  return dir;
}

test("Template.build runs E2B's steps with E2B's meaning, and uploads and runs nothing twice", async () => {
  const fileContextPath = context();
  const template = () =>
    base({ fileContextPath })
      .runCmd('echo "$(whoami) in $PWD"')
      .copy('app', 'app')
      .setEnvs({ PATH: '$HOME/bin:$PATH', QUOTED: `it's "$(id)"` })
      .setUser('builder')
      .setWorkdir('work')
      .copy('*.txt', './', { mode: 0o600 })
      .runCmd('whoami >/by-root', { user: 'root' });
  const first = await build(template(), 'steps', { cpuCount: 1, memoryMB: 512 });
  expect(first.logs).toContain('user in /home/user');
  const sandbox = await sandboxOn(server, { template: 'steps' });
  const look =
    'whoami; pwd; echo "$(echo $PATH | cut -d: -f1) $QUOTED"; stat -c "%n %U %a" *; sudo cat /by-root ~user/app/link; sudo readlink ~user/app/link';
  expect(await output(sandbox, look)).toBe(
    `builder\n/home/builder/work\n/home/user/bin it's "$(id)"\nb.txt builder 600\nc.txt builder 600\nroot\napp/deep/a.txt\ndeep/a.txt\n`,
  );
  expect(await sandbox.getInfo()).toMatchObject({
    templateId: first.templateId,
    name: 'steps',
    cpuCount: 1,
    memoryMB: 512,
  });
  const again = await build(template(), 'steps');
  expect(again.logs).toEqual(
    expect.arrayContaining([
      "Skipping upload of 'app', already cached",
      expect.stringMatching(/^CACHED .* RUN whoami/),
    ]),
  );
  expect(again.logs).not.toContain('user in /home/user');
  expect((await build(base().skipCache().runCmd('echo "$(whoami) in $PWD"'), 'steps')).logs).toContain(
    'user in /home/user',
  );
});

test('a start command has run, and its ready command passed, when create returns; and a template inherits both', async () => {
  const helpers = [
    waitForPort(8000),
    waitForURL('http://localhost:8000'),
    waitForProcess('python3'),
    waitForFile('/tmp/started'),
  ];
  const ready = helpers.map((helper) => helper.getCmd()).join(' && ');
  const { logs } = await build(
    base().setStartCmd('echo starting; echo once >>/tmp/started; python3 -m http.server 8000', ready),
    'serving',
  );
  expect(logs).toContain('starting');
  await build(Template().fromTemplate('serving').setEnvs({ A: 'b' }), 'derived');
  expect(await inside('derived', 'curl -so /dev/null localhost:8000 && cat /tmp/started; echo $A')).toBe('once\nb\n');
  await expect(build(base().setStartCmd('echo broken >&2; exit 7', waitForTimeout(20_000)), 'serving')).rejects.toThrow(
    /7.*broken/s,
  );
});

test('fromDockerfile and fromImage work, with a login', async () => {
  const reference = registry.push(
    'acme/app:1',
    await makeImage({ layers: [hostProgram('/bin/sh')], config: { Env: ['A=b'], User: 'root' } }),
  );
  await expect(build(Template().fromImage(reference), 'pulled')).rejects.toThrow(/FROM .* failed/);
  await build(
    Template().fromImage(reference, { username: 'ci', password: 'hunter2' }).runCmd('echo $A $USER >made'),
    'pulled',
  );
  expect(await inside('pulled', 'read line <made; echo $line')).toBe('b user\n');
  await build(
    Template({ fileContextPath: context() }).fromDockerfile('FROM e2bdev/base\nCOPY b.txt /b\nRUN whoami >>/b'),
    'docker',
  );
  expect(await inside('docker', 'cat /b; whoami')).toBe('b.txt\nroot\nuser\n');
});

test('a build in the background is read by offset, and its failure names the step and the denial', async () => {
  const failing = base().setEnvs({ A: 'b' }).runCmd('echo one; curl -sm5 http://site.test/');
  const started = await Template.buildInBackground(failing, 'failing', server.sdk);
  const status = (logsOffset) => Template.getBuildStatus(started, { ...server.sdk, logsOffset });
  expect((await status()).status).toBe('building');
  await until(async () => (await status()).status === 'error', 'the build to fail');
  const { reason, logEntries } = await status();
  expect(reason).toMatchObject({
    step: '2',
    message: expect.stringMatching(/status 6.*\none\n.*Stockade-Allow: site\.test/s),
  });
  expect((await status(3)).logEntries).toEqual(logEntries.slice(3));
  const path = `/templates/${started.templateId}/builds/${started.buildId}`;
  expect((await server.api('GET', `${path}/logs?level=warn`)).body.logs).toMatchObject([{ level: 'warn', step: '2' }]);
  expect((await server.api('GET', `${path}/logs?direction=backward`)).body.logs.at(-1).step).toBe('base');
  expect((await server.api('POST', `/v2${path}`, { body: {} })).status).toBe(400);
  expect((await server.api('GET', '/templates/failing')).body.builds).toMatchObject([
    { buildID: started.buildId, status: 'error' },
  ]);
  expect(await Template.exists('failing', server.sdk)).toBe(false);
  await expect(build(base().runCmd('whoami', { user: 'root123' }), 'failing')).rejects.toThrow(
    /^failed to run command 'whoami': command failed: unauthenticated: invalid username: 'root123'$/,
  );
});

test('headers choose the policy, within what the key may use', async () => {
  const { key: apiKey } = await keyOf(server);
  const under = (headers) => build(base(), 'headed', { apiKey, headers });
  await expect(under({ 'Stockade-Policy': 'closed' })).rejects.toThrow('may not use the policy "closed"');
  expect((await under({ 'Stockade-Allow': 'a.test, b.test' })).logs).toContainEqual(
    expect.stringContaining('a.test, b.test'),
  );
  await expect(build(base(), 'headed', { minFreeDiskMb: 2 ** 20 })).rejects.toThrow('limits disk');
});

test('tags are given, moved, listed and removed', async () => {
  const one = await build(base().setEnvs({ V: '1' }), 'tagged:v1', { tags: ['default'] });
  const two = await build(base().setEnvs({ V: '2' }), 'tagged', { tags: ['v2', 'stable'] });
  expect(await Template.assignTags('tagged:v1', 'stable', server.sdk)).toEqual({
    buildId: one.buildId,
    tags: ['stable'],
  });
  await Template.removeTags('tagged', 'v1', server.sdk);
  await expect(Template.removeTags('tagged', 'default', server.sdk)).rejects.toThrow('400');
  const tags = await Template.getTags(one.templateId, server.sdk);
  expect(Object.fromEntries(tags.map(({ tag, buildId }) => [tag, buildId]))).toEqual({
    default: one.buildId,
    stable: one.buildId,
    v2: two.buildId,
  });
  expect(await inside('tagged:v2', 'echo $V')).toBe('2\n');
  const exists = (name) => Template.exists(name, server.sdk);
  expect(await Promise.all(['base', 'tagged', 'tagged:v2', 'tagged:v1', 'absent'].map(exists))).toEqual([
    true,
    true,
    true,
    false,
    false,
  ]);
});

test("a project sees nothing of another's templates, and none can be made public", async () => {
  const { templateId, buildId } = await build(base(), 'private');
  const { key } = await keyOf(server, { project: 'other' });
  const at = `/templates/${templateId}`;
  for (const [method, path, body] of [
    ...[at, `${at}/tags`, `${at}/files/${HASH}`, `${at}/builds/${buildId}/status`, `${at}/builds/${buildId}/logs`].map(
      (each) => ['GET', each],
    ),
    ['GET', '/templates/aliases/default%2Fprivate'],
    ['GET', `/templates/base/builds/${buildId}/status`],
    ['POST', `/v2${at}/builds/${buildId}`, {}],
    ['POST', '/templates/tags', { target: templateId, tags: ['x'] }],
    ['DELETE', '/templates/tags', { name: templateId, tags: ['x'] }],
    ['PATCH', at, {}],
    ['DELETE', at],
  ])
    expect((await server.api(method, path, { key, body })).status, `${method} ${path}`).toBe(404);
  await expect(build(Template().fromTemplate(templateId), 'theirs', { apiKey: key })).rejects.toThrow('not found');
  expect((await server.api('PATCH', `/v2${at}`, { body: { public: true } })).status).toBe(400);
  expect((await server.api('PATCH', `/v2${at}`, { body: { public: false } })).body).toEqual({ names: ['private'] });
});

test('an upload URL needs no key, and stops with the key that asked for it', async () => {
  const { id, key } = await keyOf(server);
  const { templateID } = (await server.api('POST', '/v3/templates', { key, body: { name: 'uploading' } })).body;
  const link = async () => (await server.api('GET', `/templates/${templateID}/files/${HASH}`, { key })).body;
  const put = async (url) => (await fetch(url, { method: 'PUT', body: 'bytes' })).status;
  const { present, url } = await link();
  expect([present, await put(`${url}0`), await put(url), (await link()).present]).toEqual([false, 401, 204, true]);
  await server.api('DELETE', `/stockade/v1/keys/${id}`);
  expect(await put(url)).toBe(401);
});

test('snapshots are not listed as templates, and are deleted by any of their ids', async () => {
  const sandbox = await sandboxOn(server);
  const snapshots = [];
  for (const name of [undefined, 'saved', 'other:v1'])
    snapshots.push((await sandbox.createSnapshot({ name })).snapshotId);
  const names = (await server.api('GET', '/templates')).body.map(({ names: [name] }) => name);
  expect(names.filter((name) => [undefined, 'saved', 'other'].includes(name))).toEqual([]);
  for (const id of snapshots)
    expect([await Sandbox.deleteSnapshot(id, server.sdk), await Sandbox.deleteSnapshot(id, server.sdk)]).toEqual([
      true,
      false,
    ]);
});

test('the list comes in pages', async () => {
  const paged = [];
  for (let query = ''; query !== undefined; ) {
    const { body, headers } = await server.api('GET', `/v2/templates?limit=2${query}`);
    paged.push(...body);
    query = headers.has('X-Next-Token') ? `&nextToken=${headers.get('X-Next-Token')}` : undefined;
  }
  expect([paged.length > 2, paged]).toEqual([true, (await server.api('GET', '/templates')).body]);
});

test("E2B's CLI creates, lists and deletes a template, but not while a sandbox uses it", async () => {
  const cwd = context();
  const e2b = (...args) => run(E2B, ['template', ...args], { cwd, env: { ...server.env, NO_COLOR: '1' } });
  writeFileSync(`${cwd}/Dockerfile`, 'FROM e2bdev/base\nCOPY c.txt /c');
  expect(await e2b('create', 'by-cli')).toMatchObject({ status: 0 });
  expect((await e2b('list')).stdout).toContain('by-cli');
  const sandbox = await sandboxOn(server, { template: 'by-cli' });
  expect([await sandbox.files.read('/c'), (await server.api('DELETE', '/templates/by-cli')).status]).toEqual([
    'c.txt\n',
    400,
  ]);
  await sandbox.kill();
  expect(await e2b('delete', 'by-cli', '--yes')).toMatchObject({ status: 0 });
  expect((await e2b('list')).stdout).not.toContain('by-cli');
});
