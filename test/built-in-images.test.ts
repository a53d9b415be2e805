import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { Sandbox } from 'e2b';
import { afterAll, describe, expect, test } from 'vitest';
import { toolsPlan } from '../src/dockerfile/tools.ts';
import { imagePath, requireImages } from '../src/setup/current-images.ts';
import { output, sandboxOn, useServer } from './support/fixtures.ts';
import { aptArchive, useRegistry } from './support/registries.ts';
import { attempt, until } from './support/server.ts';
import { useAuthority, useUpstream } from './support/upstream.ts';

const site = mkdtempSync(`${tmpdir()}/stockade-test-`);
afterAll(() => rmSync(site, { recursive: true }));
const COMMIT =
  'git init -q -b main; echo hello >README; git add .; git -c user.name=a -c user.email=a@forge.test commit -qm Begin';
execFileSync('sh', ['-ec', `${COMMIT}; git update-server-info`], { cwd: site });

function answer(response, { url }) {
  const path = site + url.split('?')[0];
  if (existsSync(path)) response.end(readFileSync(path));
  else response.writeHead(404).end();
}

const authority = useAuthority();
const forge = await useUpstream({ answer, tls: authority.issue('forge.test') });
const mirror = await useRegistry(aptArchive('/debian/', 'tool'));
const server = useServer({
  env: { STOCKADE_DEBIAN_MIRROR: `http://${mirror.via}/debian` },
  config: `
pools: []
trust: [${authority.path}]
policies:
  reader: { network: [{ allow: "forge.test:443", via: "${forge.via}", methods: [GET] }] }
`,
});

const POWERS = 'cc gcc g++ cpp as ld make sudo su apt apt-get dpkg pip pip3 npm corepack';
const found = (sandbox, programs) => output(sandbox, `for name in ${programs}; do type -P $name; done; true`);
const setuidPrograms = (sandbox) => output(sandbox, 'find / -xdev -type f -perm /6000', { user: 'root' });

/** Programs that lack a library, and links to programs that lead nowhere. */
const BROKEN = `find /usr/bin /usr/sbin /etc/alternatives -xtype l; ldd /usr/bin/* /usr/sbin/* 2>&1 | grep 'not found'; true`;

async function built(tools) {
  const name = `tools-${tools.replace(/\W/g, '-')}`;
  const { status, stderr } = await server.cli(['build', '--tools', tools, '--tag', name]);
  expect(status, stderr).toBe(0);
  expect(stderr).not.toContain('left out');
  return name;
}

describe('minimal', () => {
  test('has no compiler, sudo, package manager or setuid program', async () => {
    const sandbox = await sandboxOn(server, { template: 'minimal' });
    expect(await found(sandbox, `${POWERS} perl python3 node curl`)).toBe('');
    expect(await setuidPrograms(sandbox)).toBe('');
    expect(await output(sandbox, BROKEN)).toBe('');
  });

  test.each(['default', 'strict'])('serves the SDK under the policy %s', async (policy) => {
    const sandbox = await sandboxOn(server, { template: 'minimal', policy });
    await sandbox.files.write('notes/a.txt', 'b 2\na 1\n');
    const pipeline = `tar czf - notes | tar xzOf - | sort | grep a | sed s/1/one/ | awk '{ print $2 }'`;
    expect(await output(sandbox, `whoami; pwd; ${pipeline}; printf é | wc -m`)).toBe('user\n/home/user\none\n1\n');
    const certificates = 'grep -c BEGIN /etc/ssl/certs/ca-certificates.crt';
    expect(Number(await output(sandbox, certificates))).toBeGreaterThan(100);

    let screen = '';
    const terminal = await sandbox.pty.create({
      cols: 80,
      rows: 24,
      onData: (bytes) => (screen += Buffer.from(bytes)),
    });
    await sandbox.pty.sendInput(terminal.pid, Buffer.from('echo "wide=$(tput cols)"\n'));
    await until(() => screen.includes('wide=80'), 'the terminal to answer');
  });

  test("dpkg's own tools read its records, and they describe the files that are there", async () => {
    const database = `--admindir=${imagePath(requireImages().images.minimal)}/rootfs/var/lib/dpkg`;
    const packages = execFileSync('dpkg-query', [database, '-W'], { encoding: 'utf8' });
    expect(packages).toMatch(/^libc6\S*\t\d/m);
    expect(packages).not.toMatch(/^(dpkg|apt|sudo|perl-base)\t/m);
    const sandbox = await sandboxOn(server, { template: 'minimal' });
    const verify = `cd /; cat var/lib/dpkg/info/*.md5sums | grep -E ' usr/(s?bin|lib)/' | md5sum --check --quiet`;
    expect(await output(sandbox, `${verify} && . /etc/os-release && echo $ID $VERSION_ID`)).toBe('debian 13\n');
  });
});

describe('build --tools', () => {
  test('python, curl and git need no download, work over HTTPS, and bring nothing else', async () => {
    const template = await built('python,curl,git');
    expect(mirror.received).toEqual([]);
    const sandbox = await sandboxOn(server, { template, policy: 'reader' });
    const python = [
      'import sqlite3, urllib.request',
      'text = urllib.request.urlopen("https://forge.test/README").read().decode()',
      'print(sqlite3.connect(":memory:").execute("select upper(?)", [text]).fetchone()[0], end="")',
    ].join('; ');
    expect(await output(sandbox, `python -c '${python}'`)).toBe('HELLO\n');
    expect(await output(sandbox, 'curl -fsS https://forge.test/README')).toBe('hello\n');
    expect(await output(sandbox, 'git clone -q https://forge.test/.git site && cat site/README')).toBe('hello\n');
    expect(await output(sandbox, 'whoami; pwd; touch /code/a /usr/local/bin/a /tmp/a')).toBe('user\n/home/user\n');
    expect(await output(sandbox, `python -vc 'import json' 2>&1 | grep -c 'json.*\\.pyc matches'`)).not.toBe('0\n');

    expect(await found(sandbox, `${POWERS} node jq`)).toBe('');
    expect(await setuidPrograms(sandbox)).toBe('');
    expect(await output(sandbox, BROKEN)).toBe('');
    expect(await output(sandbox, `grep -cE '^Package: (git|bash|dpkg)$' /var/lib/dpkg/status`)).toBe('2\n');
  });

  test('sudo and a compiler work when they are asked for, as do node, jq and the names that lead to them', async () => {
    const sandbox = await sandboxOn(server, { template: await built('sudo,gcc,node,jq,less') });
    await sandbox.files.write('a.c', '#include <stdio.h>\nint main() { puts("compiled"); }');
    const script = `sudo whoami; cc a.c && ./a.out; js -p 'JSON.stringify({ a: 42 })' | jq .a; echo paged | pager`;
    expect(await output(sandbox, script)).toBe('root\ncompiled\n42\npaged\n');
    expect(await setuidPrograms(sandbox)).toBe('/usr/bin/sudo\n');
    expect(await found(sandbox, 'apt dpkg npm corepack python3 c++')).toBe('');
  });

  /** The mock's archive is not signed, so the plan gains a step that tells apt to take it. */
  async function buildFromMirror(tools, name) {
    const plan = toolsPlan([tools]);
    const settings = 'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";';
    const command = `echo '${settings}' >/etc/apt/apt.conf.d/unsigned`;
    plan.stages[1].steps.unshift({ type: 'run', user: 'root', command, label: 'Take unsigned packages' });
    const headers = { 'X-API-Key': server.key, 'Content-Type': 'application/json' };
    const body = JSON.stringify({ plan, name });
    return (await fetch(`${server.url}/stockade/v1/builds`, { method: 'POST', headers, body })).text();
  }

  test('what base lacks is installed through the apt preset, whose settings stay out of the template', async () => {
    await buildFromMirror('tool', 'installed');
    const sandbox = await sandboxOn(server, { template: 'installed' });
    expect(await output(sandbox, `cat /opt/tool; grep -x 'Package: tool' /var/lib/dpkg/status`)).toBe(
      'toolPackage: tool\n',
    );
    const traces = `grep -rlE 'Stockade|:${mirror.port}' /etc /usr/local /var; find /etc /usr/local /var -name 'stockade.*'`;
    expect(await attempt(sandbox, traces, { user: 'root' })).toMatchObject({ stdout: '' });
  });

  test('a name that Debian does not have, or a mirror that cannot be used, fails with the cause', async () => {
    expect(await buildFromMirror('to.l', 'unknown')).toMatch(
      /Unable to locate package to\.l[\s\S]*Cannot install to\.l/,
    );
    await expect(Sandbox.create('unknown', server.sdk)).rejects.toThrow();
    const closed = await server.cli(['build', '--tools', 'tool', '--policy', 'default']);
    expect(closed.status).not.toBe(0);
    expect(closed.stderr).toContain('must allow preset:apt');
    expect((await server.cli(['build', '--tools', 'git=2'])).stderr).toContain('"git=2" cannot be the name of a tool');
  });
});
