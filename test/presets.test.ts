import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { afterAll, beforeEach, describe, expect, test } from 'vitest';
import { auditOf, output, sandboxOn, useServer } from './support/fixtures.ts';
import { aptArchive, npmPackage, pipPackage, useRegistry } from './support/registries.ts';
import { attempt, run } from './support/server.ts';
import { useAuthority } from './support/upstream.ts';

const TOKEN = 'npm-token-of-the-host';
const PASSWORD = 'password-of-the-host';
const BASIC = Buffer.from(`ci:${PASSWORD}`).toString('base64');
const POLICIES = `
pools: []
defaultPolicy: all
policies:
  all: { network: [allow: "preset:npm", allow: "preset:pip", allow: "preset:apt"] }
  frozen: { filesystem: { root: read-only }, network: [allow: "preset:npm"] }
`;
const APT_INSTALL = [
  'sudo apt-get update -qq -o Acquire::AllowInsecureRepositories=true',
  'sudo apt-get install -qqy --allow-unauthenticated tool >&2',
  'cat /opt/tool',
].join(' && ');

// A private address, in the namespace that the tests run in.
const PRIVATE = '10.77.3.1';
const address = (verb) => execFileSync('ip', ['address', verb, `${PRIVATE}/32`, 'dev', 'lo']);
address('replace');
afterAll(() => void address('del'));

const authority = useAuthority();
const secure = { host: PRIVATE, tls: authority.issue(PRIVATE) };
const scoped = npmPackage('/scoped/', '@acme/tool');
const tarball = '/scoped/@acme/tool/-/1.0.0.tgz';
const cdn = await useRegistry({ '/blobs/1?signature=x': scoped[tarball] }, secure);
const mirror = await useRegistry(
  {
    ...npmPackage('/npm/', 'tool'),
    ...scoped,
    [tarball]: new URL(`https://${cdn.via}/blobs/1?signature=x`),
    ...pipPackage('/pypi/', 'tool'),
    ...aptArchive('/debian/', 'tool'),
  },
  secure,
);
const plain = await useRegistry(pipPackage('/extra/', 'other'), { host: PRIVATE });
const local = await useRegistry({
  ...npmPackage('/', 'tool', 'http://127.0.0.1:4873'),
  ...pipPackage('/', 'tool'),
  ...aptArchive('/debian/', 'tool'),
});

beforeEach(() => {
  for (const { received } of [cdn, mirror, plain, local]) received.length = 0;
});

/** The mock got something, and all of it was a download with this login. */
function expectDownloads({ received }, authorization) {
  const seen = received.map(({ method, body, headers }) => `${method} ${body.length} ${headers.authorization}`);
  expect(new Set(seen.map((line) => line.replace(/^HEAD/, 'GET')))).toEqual(new Set([`GET 0 ${authorization}`]));
}

describe("with private mirrors in the host's settings", () => {
  const server = useServer({
    config: `${POLICIES}registries: { npm: { also: ["https://${cdn.via}/blobs/"] } }`,
    env: { NPM_TOKEN: TOKEN, STOCKADE_DEBIAN_MIRROR: `https://ci:${PASSWORD}@${mirror.via}/debian` },
  });
  const settings = {
    '.npmrc': [
      `registry=https://${mirror.via}/npm/`,
      `@acme:registry=https://${mirror.via}/scoped/`,
      `//${mirror.via}/:_authToken=$\{NPM_TOKEN}`,
      `cafile=${authority.path}`,
    ],
    '.pip/pip.conf': [
      '[global]',
      `index-url = https://${mirror.via}/pypi/simple`,
      `extra-index-url = http://${plain.via}/extra/simple`,
    ],
    '.netrc': [`machine ${PRIVATE} login ci password ${PASSWORD}`],
  };
  mkdirSync(`${server.home}/.pip`, { recursive: true, mode: 0o700 });
  for (const [name, lines] of Object.entries(settings)) writeFileSync(`${server.home}/${name}`, lines.join('\n'));

  test("npm installs with the host's login in place of the guest's, and a CDN gets neither", async () => {
    const sandbox = await sandboxOn(server);
    await sandbox.files.write('.npmrc', `//${mirror.via}/:_authToken=guest`);
    const script = `npm install tool @acme/tool >&2 && node -p 'require("tool") + require("@acme/tool")'`;
    expect(await output(sandbox, script)).toBe('tool@acme/tool\n');
    await output(sandbox, `curl -u guest:guest -b id=guest https://${mirror.via}/npm/tool https://${cdn.via}/blobs/2`);
    expect(JSON.stringify([...mirror.received, ...cdn.received])).not.toContain('guest');
    expectDownloads(mirror, `Bearer ${TOKEN}`);
    expectDownloads(cdn, undefined);
    expect(await auditOf(server, `type=network.deny&sandbox=${sandbox.sandboxId}`)).toEqual([]);
  });

  test('pip installs from both indexes, under sudo too', async () => {
    const sandbox = await sandboxOn(server);
    const script = `pip install -q tool && sudo pip install -q other && python3 -c 'import tool, other'`;
    expect(await output(sandbox, script)).toBe('tool\nother\n');
    expectDownloads(mirror, `Basic ${BASIC}`);
    expectDownloads(plain, `Basic ${BASIC}`);
  });

  test('apt installs, and asks for nothing that is denied', async () => {
    const sandbox = await sandboxOn(server);
    expect(await output(sandbox, APT_INSTALL)).toBe('tool');
    expectDownloads(mirror, `Basic ${BASIC}`);
    expect(await auditOf(server, `type=network.deny&sandbox=${sandbox.sandboxId}`)).toEqual([]);
  });

  test('npm finds its registries under sudo, and on a read-only root', async () => {
    const view = 'npm view @acme/tool version';
    expect(await output(await sandboxOn(server), `sudo ${view}`)).toBe('1.0.0\n');
    expect(await output(await sandboxOn(server, { policy: 'frozen' }), view)).toBe('1.0.0\n');
  });

  test("a preset only downloads: nothing is published or sent, and the login's account is out of reach", async () => {
    const sandbox = await sandboxOn(server);
    await sandbox.files.write('.npmrc', `//${mirror.via}/npm/:_authToken=guest`);
    await sandbox.files.write('mine/package.json', '{ "name": "mine", "version": "1.0.0" }');
    expect(await attempt(sandbox, 'cd mine && npm publish')).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining('403'),
    });
    const requests = [
      ['-X GET -d secret', '/npm/tool'],
      ['-X GET -H Transfer-Encoding:chunked -d secret', '/npm/tool'],
      ['--http1.1 -H Connection:upgrade -H Upgrade:websocket', '/npm/tool'],
      ['-F content=secret', '/pypi/'],
      ['-X DELETE', '/npm/tool'],
      ['', '/admin'],
      ['--path-as-is', '/npm/../admin'],
      ['', '/npm/..%2fadmin'],
      ['', '/npm/-/whoami'],
      ['', '/npm/-/npm/v1/tokens'],
      ['', '/npm/-/npm/v1%2ftokens'],
      ['', '/npm/-/WhoAmI/'],
      ['', '/npm/auth/acme'],
    ];
    for (const [options, path] of requests) {
      const curl = `curl -so /dev/null -w '%{http_code}' ${options} https://${mirror.via}${path}`;
      expect(await output(sandbox, curl), curl).toMatch(/^40[03]$/);
    }
    expect(mirror.received).toEqual([]);
  });

  test('npm audit sends nothing, and says that no audit was made', async () => {
    const sandbox = await sandboxOn(server);
    const { exitCode, stdout, stderr } = await attempt(sandbox, 'npm install tool && npm audit');
    expect([exitCode, stdout + stderr]).toEqual([1, expect.stringContaining('no audit was made')]);
    expect(stdout).not.toContain('0 vulnerabilities');
    expectDownloads(mirror, `Bearer ${TOKEN}`);
  });

  test('stockade run --allow preset:npm installs a package, and without it nothing is reached', async () => {
    const install = ['--', 'sh', '-c', `npm install tool >&2 && node -p 'require("tool")'`];
    await server.cli(['run', '--policy', 'default', '--', 'curl', '-k', `https://${mirror.via}/npm/tool`]);
    expect(mirror.received).toEqual([]);
    const result = await server.cli(['run', '--policy', 'default', '--allow', 'preset:npm', ...install]);
    expect(result).toMatchObject({ status: 0, stdout: 'tool\n' });
    expectDownloads(mirror, `Bearer ${TOKEN}`);
  });

  test("the host's logins are in no sandbox, log, report or file of the data directory", async () => {
    const sandbox = await sandboxOn(server);
    await output(sandbox, `npm install tool && pip install tool && ${APT_INSTALL}`);
    await server.cli(['reload'], { env: server.extraEnv });
    const inside = 'env; sudo find /etc/apt /etc/xdg /etc/npmrc /usr/local/etc /home /root /tmp -type f -exec cat {} +';
    const doctor = (await server.cli(['doctor'], { env: server.extraEnv })).stdout;
    expect(doctor).toContain(`https://${mirror.via}/npm/ (with a login)`);
    const seen = [await output(sandbox, inside), server.log, JSON.stringify(await auditOf(server)), doctor].join();
    for (const value of [TOKEN, PASSWORD, BASIC]) {
      expect(seen.includes(value), value).toBe(false);
      expect(await run('grep', ['-rlF', '-D', 'skip', value, server.dataDir])).toMatchObject({ status: 1 });
    }
  });
});

describe("with a mirror on the host's loopback", () => {
  const url = `http://${local.via}`;
  const server = useServer({
    config: `${POLICIES}registries: { npm: { url: "${url}" }, pip: { url: "${url}/simple" }, apt: { url: "${url}/debian" } }`,
  });

  test.each([
    ['npm', `npm install tool >&2 && node -p 'require("tool")'`],
    ['pip', 'pip install -q tool && python3 -m tool'],
    ['apt', APT_INSTALL],
  ])('%s installs from it under a stand-in name', async (name, script) => {
    expect((await output(await sandboxOn(server), script)).trim()).toBe('tool');
    expectDownloads(local, undefined);
    expect(local.received[0].headers.host).toBe(`${name}.mirror.internal:${local.port}`);
  });
});
