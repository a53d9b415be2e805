import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { Sandbox, Template } from 'e2b';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { output, useServer } from '../../support/fixtures.ts';
import { makeImage, ociLayout } from '../../support/oci-image.ts';
import { useAuthority } from '../../support/upstream.ts';
import { useDaemon } from './host-programs.ts';

const [OPEN, LOCKED] = ['127.0.0.1:5000', '127.0.0.1:5443'];
const login = { username: 'me', password: 'hunter2' };
const ca = useAuthority();
const [open, locked] = [useDaemon('docker-registry'), useDaemon('docker-registry')];
const server = useServer({ config: 'pools: []' });
const saved = `${open.dir}/image.tar`;

const skopeo = (...args) => execFileSync('skopeo', ['--insecure-policy', ...args], { encoding: 'utf8', stdio: 'pipe' });
const push = (reference, ...flags) =>
  skopeo('copy', '--dest-tls-verify=false', ...flags, `oci-archive:${saved}`, `docker://${reference}`);

function serve(daemon, config) {
  const storage = { filesystem: { rootdirectory: `${daemon.dir}/data` } };
  writeFileSync(`${daemon.dir}/config.yml`, JSON.stringify({ version: '0.1', storage, ...config }));
  return daemon.start(['docker-registry', 'serve', 'config.yml'], 'listening on');
}

beforeAll(async () => {
  const applets = ['sh', 'cat', 'id', 'ls', 'echo'].map((name) => [`bin/${name}`, { link: 'busybox' }]);
  const busybox = {
    'bin/busybox': { content: readFileSync('/bin/busybox'), mode: 0o755 },
    ...Object.fromEntries(applets),
  };
  const layers = [
    { ...busybox, 'srv/old': '' },
    { 'srv/.wh.old': '', 'srv/said': 'pulled\n' },
  ];
  const config = { Env: ['PATH=/bin', 'GREETING=hello'], WorkingDir: '/srv', Cmd: ['cat', 'said'] };
  writeFileSync(saved, await ociLayout(await makeImage({ layers, config })));

  const { key, cert } = ca.issue('127.0.0.1');
  // The registry takes only bcrypt.
  const hashed = execFileSync('perl', ['-e', 'print crypt(shift, q($2b$04$) . "." x 22)', login.password]);
  for (const [name, text] of Object.entries({ key, cert, users: `me:${hashed}\n` }))
    writeFileSync(`${locked.dir}/${name}`, text);
  await serve(open, { http: { addr: OPEN } });
  await serve(locked, {
    http: { addr: LOCKED, tls: { certificate: 'cert', key: 'key' } },
    auth: { htpasswd: { realm: 'test', path: 'users' } },
  });
  // First, since skopeo would reuse a layer that the registry has in gzip.
  push(`${OPEN}/packed:zstd`, '--dest-compress-format=zstd');
  push(`${OPEN}/app:docker`, '--format=v2s2');
  push(`${LOCKED}/acme/app:1`, `--dest-creds=${login.username}:${login.password}`);
});

async function configure(lines) {
  writeFileSync(server.configPath, `pools: []\n${lines}`);
  expect((await server.cli(['reload'])).status).toBe(0);
}

const runImage = (reference, ...command) => server.cli(['run', '--image', reference, '--', ...command]);

test('a newcomer is told the line that opens a registry on loopback, and it does', async () => {
  const refused = await runImage(`${OPEN}/app:docker`, 'ls');
  expect(refused.status).toBe(125);
  await configure(/images: \{.*/.exec(refused.stderr)[0]);
  const result = await runImage(`${OPEN}/app:docker`, 'sh', '-c', 'echo $GREETING $PWD *');
  expect(result).toMatchObject({ status: 0, stdout: 'hello /srv said\n' });
});

test('an image with zstd layers runs by its digest, and a missing one is named', async () => {
  await configure(`images: { hosts: { "${OPEN}": { plainHttp: true } } }`);
  const inspect = (...flags) =>
    JSON.parse(skopeo('inspect', '--tls-verify=false', ...flags, `docker://${OPEN}/packed:zstd`));
  expect(inspect('--raw').layers[0].mediaType).toContain('zstd');
  expect(await runImage(`${OPEN}/packed@${inspect().Digest}`, 'cat', 'said')).toMatchObject({
    status: 0,
    stdout: 'pulled\n',
  });
  expect((await runImage(`${OPEN}/app:none`, 'ls')).stderr).toContain(`There is no image ${OPEN}/app:none`);
});

test("E2B's Template.build pulls over TLS with a login, and only with the right one", async () => {
  await configure(`trust: ["${ca.path}"]\nimages: { hosts: { "${LOCKED}": {} } }`);
  const build = (credentials) => {
    const template = Template().fromImage(`${LOCKED}/acme/app:1`, credentials).runCmd('cat /srv/said > ~/copy');
    return Template.build(template, 'private', server.sdk);
  };
  await expect(build()).rejects.toThrow('needs a login');
  await build(login);
  await expect(build({ ...login, password: 'wrong' })).rejects.toThrow('refused the login');
  const sandbox = await Sandbox.create('private', server.sdk);
  onTestFinished(() => sandbox.kill());
  expect(await output(sandbox, 'id -un; cat ~/copy; echo $GREETING')).toBe('user\npulled\nhello\n');
});

test("an archive in Docker's layout, as skopeo writes it, becomes a template", async () => {
  const archive = `${server.home}/saved.tar`;
  skopeo('copy', `oci-archive:${saved}`, `docker-archive:${archive}:app:1`);
  const result = await server.cli(['build', '--archive', archive, '-t', 'saved']);
  expect(result.status, result.stderr).toBe(0);
  expect((await server.cli(['run', '--template', 'saved', '--', 'cat', 'said'])).stdout).toBe('pulled\n');
});
