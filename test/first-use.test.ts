import { once } from 'node:events';
import * as fs from 'node:fs';
import { createServer } from 'node:http';
import { dirname } from 'node:path';
import { Template } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { hostPaths } from '../src/core/host-paths.ts';
import { gather } from '../src/guest/gather/gather.ts';
import { imagePath, requireImages } from '../src/setup/current-images.ts';
import { DEBIAN_KEYRING } from '../src/setup/host-packages.ts';
import { MINIMAL_RECIPE } from '../src/setup/minimal-recipe.ts';
import { outputFrom } from './support/archive.ts';
import { DebianMirror } from './support/debian-mirror.ts';
import { auditOf } from './support/fixtures.ts';
import { overHttp } from './support/mcp.ts';
import { PrivateHost } from './support/private-host.ts';
import { STOCKADE, TestServer, until } from './support/server.ts';

const PASSWORD = 'hunter2-of-the-mirror';

const TINY_RECIPES = {
  'code-interpreter-v1': { from: 'base', packages: ['calculator'], files: {}, script: '' },
  browser: {
    from: 'base',
    packages: ['viewer'],
    files: { '/opt/new/greet': "#!/bin/sh\necho it\\'s here\n" },
    script: 'echo changed >>/etc/patch; rm -r /usr/bin/tac /etc/skel; mkdir /etc/skel; cat /proc/net/dev >/opt/devices',
  },
  desktop: { from: 'browser', packages: ['windows'], files: {}, script: '' },
};

const host = new PrivateHost();
let mirror;
let web;
let server;
/** Downloads of packages wait for this. */
let gate;
let downloads = [];

function holdDownloads() {
  let open;
  gate = new Promise((resolve) => (open = resolve));
  return open;
}

async function serveMirror({ url, headers }, response) {
  if (headers.authorization !== `Basic ${btoa(`me:${PASSWORD}`)}`) return response.writeHead(401).end();
  if (url.endsWith('.deb')) {
    downloads.push(url);
    await gate;
  }
  if (fs.existsSync(mirror.dir + url)) response.end(fs.readFileSync(mirror.dir + url));
  else response.writeHead(404).end();
}

/** That host's Stockade is this one but for its recipes. */
function useTinyRecipes() {
  const [real, tiny] = [`${dirname(STOCKADE)}/dist`, `${host.home}/dist`];
  fs.cpSync(real, tiny, { recursive: true });
  for (const name of fs.readdirSync(tiny).filter((each) => each.endsWith('.mjs'))) {
    const text = fs.readFileSync(`${tiny}/${name}`, 'utf8');
    fs.writeFileSync(`${tiny}/${name}`, text.replace(/^const RECIPES = /m, `$&${JSON.stringify(TINY_RECIPES)} ?? `));
  }
  host.sh(`touch ${tiny}/.stamp; mount --bind ${tiny} ${real}`);
}

beforeAll(async () => {
  mirror = new DebianMirror();
  mirror.offer({
    viewer: { 'opt/viewer': 'one\n', 'usr/share/doc/viewer/manual': '' },
    windows: { 'opt/windows': 'one\n' },
  });
  web = createServer(serveMirror).listen(0, '127.0.0.1');
  await once(web, 'listening');
  host.env = { STOCKADE_DEBIAN_MIRROR: `http://me:${PASSWORD}@127.0.0.1:${web.address().port}` };
  await host.start();
  gather({
    root: `${imagePath(requireImages().images.base)}/rootfs`,
    into: `${host.dir}/apt`,
    names: ['apt', 'dpkg', ...MINIMAL_RECIPE.packages],
  });
  host.mirrorDoes(`cp -a ${host.home}/host/apt/. .;
    mknod -m 666 dev/null c 1 3; mknod dev/full c 1 7; echo base >etc/patch`);
  host.sh(`mount --bind ${mirror.keyring} ${DEBIAN_KEYRING}`);
  useTinyRecipes();
  server = new TestServer({ config: 'pools: []', via: host.via, env: host.env });
  server.runDir = host.path(server.runDir);
  await server.start();
});
afterAll(async () => {
  await server?.destroy();
  await host.destroy();
  web.close();
  mirror.destroy();
});

const images = async () => (await server.api('GET', '/stockade/v1/images')).body;
const imageOf = async (template) => (await images()).current.find(({ id }) => id === template)?.image;
const fileIn = (image, path) => host.path(`${imagePath(image)}/rootfs${path}`);
const doctor = async (id) => JSON.parse((await host.cli(['doctor', '--json'])).stdout).find((check) => check.id === id);

test('templates that are not built are listed as such, and cannot be replaced', async () => {
  expect((await server.cli(['templates', 'ls'])).stdout).toMatch(/^desktop +desktop +on first use/m);
  const listed = (await server.api('GET', '/templates')).body;
  expect(listed.find(({ templateID }) => templateID === 'browser').buildStatus).toBe('waiting');
  expect(await Template.exists('browser', server.sdk)).toBe(true);
  await expect(Template.build(Template().fromBaseImage(), 'browser', server.sdk)).rejects.toThrow('is built in');
  await expect(server.create({ template: 'browser:other' })).rejects.toThrow('was not found');
  const { key } = (await server.api('POST', '/stockade/v1/keys', { body: { role: 'approver' } })).body;
  const asked = await server.api('POST', '/stockade/v1/images/builds', { key, body: { template: 'browser' } });
  expect(asked.status).toBe(403);
  expect(await auditOf(server, 'type=image.build')).toEqual([]);
});

test('a build that is killed leaves nothing, and holds up no set-up while it runs', async () => {
  const open = holdDownloads();
  const setup = host.cli(['setup', 'browser']);
  await until(() => downloads.length > 0, 'the download');
  expect((await host.cli(['setup'])).status).toBe(0);
  expect(host.images.filter((name) => name.startsWith('.building-browser'))).toHaveLength(1);
  const run = host.path(hostPaths.run);
  const posted = fs.readdirSync(run).find((name) => name.endsWith('.progress'));
  process.kill(JSON.parse(fs.readFileSync(`${run}/${posted}`, 'utf8')).builder.pid, 'SIGKILL');
  expect((await setup).status).toBe(125);
  open();
  await host.setup();
  expect(host.images).toEqual(Object.values(host.current.images));
  expect((await images()).unbuilt).toContainEqual({ id: 'browser' });
});

test('an SDK, the CLI, a build, a pool and a set-up all wait for one build of each image', async () => {
  downloads = [];
  const open = holdDownloads();
  const created = outputFrom(server, 'desktop', 'cat /opt/viewer /opt/windows');
  await until(() => downloads.length > 0, 'the download');
  const ran = server.cli(['run', '--template', 'browser', '/opt/new/greet']);
  await until(async () => (await auditOf(server, 'type=image.build')).length === 2, 'the CLI to ask');
  const setup = host.cli(['setup', 'desktop']);
  const mcp = await overHttp(server, { query: 'template=browser&linger=0s' });
  const told = [];
  const called = mcp.call('read_file', { path: '/opt/viewer' }, { onprogress: ({ message }) => told.push(message) });
  const logs = [];
  const built = Template.build(Template().fromImage('e2bdev/desktop:latest').runCmd('cp /opt/windows ~/seen'), 'app', {
    ...server.sdk,
    onBuildLogs: ({ message }) => logs.push(message),
  });
  await server.api('PUT', '/stockade/v1/pools', { body: { template: 'browser', size: 1 } });
  expect((await server.api('GET', '/stockade/v1/server')).body.pools).toMatchObject([
    { template: 'browser', ready: 0 },
  ]);
  expect((await images()).unbuilt).toContainEqual({
    id: 'desktop',
    progress: expect.objectContaining({ template: 'browser' }),
  });
  await until(
    () => logs.some((line) => line.includes('Building the built-in image browser')),
    'the build to say why it waits',
  );
  const early = await server.api('POST', '/stockade/v1/template-tags', { body: { target: 'desktop', tags: ['a'] } });
  expect([early.status, early.body.message]).toEqual([
    503,
    expect.stringMatching(/being built.*browser: \d+%.*stockade setup desktop/),
  ]);
  expect((await doctor('image:browser')).found).toContain('being built');
  await until(() => told.some((message) => /first use \(browser: \d+%/.test(message)), 'an MCP host to be told');
  open();
  expect((await called).text).toContain('\none\n');
  await mcp.client.close();

  expect(await created).toBe('one\none\n');
  expect(await ran).toMatchObject({
    status: 0,
    stdout: "it's here\n",
    stderr: expect.stringMatching(/first use.*100%/s),
  });
  expect((await setup).status).toBe(0);
  await built;
  expect(await outputFrom(server, 'app', 'cat /home/user/seen')).toBe('one\n');
  await server.poolsFull();
  expect(downloads).toEqual(['/viewer.deb', '/windows.deb']);
  expect(server.log).toMatch(/building the desktop image for its first use.*the desktop image is built/s);
  expect((await auditOf(server, 'type=image.build')).map(({ details }) => details.template)).toEqual([
    'desktop',
    'browser',
  ]);
});

test("an image shares its parent's files, changes none of them, and holds no password", async () => {
  const [base, browser] = [await imageOf('base'), await imageOf('browser')];
  const read = (image, path) => fs.readFileSync(fileIn(image, path), 'utf8');
  expect(fs.statSync(fileIn(browser, '/usr/bin/bash')).ino).toBe(fs.statSync(fileIn(base, '/usr/bin/bash')).ino);
  expect([read(base, '/etc/patch'), read(browser, '/etc/patch')]).toEqual(['base\n', 'base\nchanged\n']);
  for (const path of ['/usr/bin/tac', '/etc/skel/.bashrc'])
    expect([fs.existsSync(fileIn(base, path)), fs.existsSync(fileIn(browser, path))]).toEqual([true, false]);
  expect(fs.existsSync(fileIn(browser, '/usr/share/doc/viewer/manual'))).toBe(false);
  expect(read(browser, '/opt/devices')).toMatch(/ lo: +0 /);
  expect(fs.statSync(host.path(imagePath(browser))).mode & 0o777).toBe(0o700);
  expect(host.sh(`grep -rlF ${PASSWORD} ${imagePath(browser)} || true`) + server.log).not.toMatch(/rootfs|hunter2/);
  const { items } = JSON.parse((await server.cli(['df', '--verbose', '--json'])).stdout).find(
    ({ id }) => id === 'built-in',
  );
  const bytesOf = (template) => items.find(({ name }) => name === template).bytes;
  expect(bytesOf('browser')).toBeGreaterThan(0);
  expect(bytesOf('browser')).toBeLessThan(bytesOf('base') / 10);
});

test('a failure names its cause and fix, and is not tried again at once', async () => {
  const cause =
    /code-interpreter-v1 image could not be built: E: Unable to locate package calculator\. Check .*mirror.*stockade setup code-interpreter-v1/;
  await expect(server.create({ template: 'code-interpreter-v1' })).rejects.toThrow(cause);
  expect(await server.cli(['run', '--template', 'e2bdev/code-interpreter', 'true'])).toMatchObject({
    status: 125,
    stderr: expect.stringMatching(cause),
  });
  expect(server.log.match(/the build of code-interpreter-v1 failed/g)).toHaveLength(1);

  mirror.offer({ calculator: { 'DEBIAN/preinst': '#!/bin/sh\n/bin/echo >/dev/full\n' } });
  expect((await host.cli(['setup', 'code-interpreter-v1'])).stderr).toMatch(/has no room for it\. Free about/);

  mirror.offer({ calculator: { 'DEBIAN/preinst': '#!/bin/sh\n', 'opt/calculator': 'sums\n' } });
  await host.setup(['code-interpreter-v1']);
  await Template.build(Template().fromDockerfile('FROM e2bdev/code-interpreter:3.12\nUSER root'), 'sums', server.sdk);
  expect(await outputFrom(server, 'sums', 'cat /opt/calculator')).toBe('sums\n');
});

test('a refresh renews an image with what is under it, and the old one stays while a template needs it', async () => {
  const [browser, old] = [await imageOf('browser'), await imageOf('desktop')];
  mirror.offer({ viewer: { 'opt/viewer': 'two\n' } }, '2');
  expect(await host.setup(['--refresh', 'desktop'], { HOME: server.home })).toContain(
    'still on an old image: app:default',
  );
  expect(await imageOf('browser')).toBe(browser);
  const seen = ['desktop', 'browser', 'app'].map((template) => outputFrom(server, template, 'cat /opt/viewer'));
  expect(await Promise.all(seen)).toEqual(['two\n', 'one\n', 'one\n']);

  const tidied = async () => {
    host.sh(`touch -d '1 hour ago' ${hostPaths.images}/*.json`);
    await host.setup();
    return host.images;
  };
  expect(await tidied()).toContain(old);
  await server.api('DELETE', '/templates/app');
  await server.cli(['prune']);
  await until(async () => !(await tidied()).includes(old), 'the old image to go');
  expect(host.images).toHaveLength(5);
});

test("a build outlives its server, and none begins that would take the host's reserve of disk", async () => {
  const template = 'desktop';
  const ask = () => server.api('POST', '/stockade/v1/images/builds', { body: { template } });
  const built = () => host.images.find((name) => name.startsWith(template));
  const remove = () => host.sh(`rm -r ${imagePath(built())}`);
  remove();
  await until(async () => !(await imageOf(template)), 'the server to miss the image');
  downloads = [];
  const open = holdDownloads();
  await until(async () => !(await ask()).body.built && downloads.length > 0, 'the download');
  await server.signal('SIGTERM');
  open();
  await until(() => built() && !host.images.some((name) => name.startsWith('.')), 'the build to end');

  remove();
  server.config += '\nhost: { reserve: { disk: 1000000GiB } }';
  await server.start();
  const refusal = await until(async () => (await ask()).body.message, 'the refusal');
  expect(refusal).toContain('host.reserve.disk');
  expect(built()).toBeUndefined();
});
