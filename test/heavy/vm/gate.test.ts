import { randomBytes } from 'node:crypto';
import type { Sandbox } from 'e2b';
import { beforeAll, describe, expect, inject, test } from 'vitest';
import { attempt, run } from '../../support/server.ts';
import { ask } from '../../support/serving.ts';
import { useAuthority, useUpstream } from '../../support/upstream.ts';
import { asRoot, asUser, PATIENCE_MS, PATIENTLY } from './guest.ts';
import { API_PORT, sshOptions } from './logins.ts';
import { create, sdk, stdoutOf, useService } from './service.ts';

const SECRET = randomBytes(16).toString('hex');
const authority = useAuthority();
const api = await useUpstream({
  tls: authority.issue('api.test'),
  answer: (response, { headers }) => response.end(`got ${headers.authorization}`),
});

// The guest has no network, so root's login carries a port of its loopback to the mock.
beforeAll(async () => {
  const forward = ['-O', 'forward', '-R', `127.0.0.1:8443:${api.via}`, ...sshOptions(inject('loginDir'), 'root')];
  expect(await run('ssh', forward)).toMatchObject({ status: 0 });
  await asRoot('cat >/etc/upstream-ca.pem', authority.pem);
});

useService(`
pools: []
trust: [/etc/upstream-ca.pem]
policies:
  default:
    network:
      - { allow: "api.test:443", credential: { secret: token, as: bearer }, via: "127.0.0.1:8443" }
`);

async function cli(args: string, input?: string): Promise<string> {
  const env = `STOCKADE_API_URL=${sdk.apiUrl} STOCKADE_API_KEY=${sdk.apiKey}`;
  const { status, stdout, stderr } = await asUser(`${env} ./stockade ${args}`, input);
  expect(status, stderr).toBe(0);
  return stdout;
}

let sandbox: Sandbox;
beforeAll(async () => {
  await cli('secrets set token --host api.test', SECRET);
  sandbox = await create();
});

test('a name that no rule allows does not resolve, and UDP is refused', async () => {
  const patient = { timeoutMs: PATIENCE_MS };
  expect(await attempt(sandbox, 'getent hosts nowhere.test', patient)).toMatchObject({ exitCode: 2 });
  expect((await attempt(sandbox, 'echo >/dev/udp/api.test/443', patient)).stderr).toContain('not permitted');
  expect(await cli(`logs ${sandbox.sandboxId}`)).toMatch(/nowhere\.test.*policy "default"/);
});

test('an inspected request gets its secret, which is masked in the reply', async () => {
  const reply = await stdoutOf(sandbox, 'curl -sS https://api.test/');
  expect(api.received).toMatchObject([{ headers: { authorization: `Bearer ${SECRET}` } }]);
  expect(reply).toMatch(/^got Bearer (.)\1{31}$/);
});

const visit = (headers = { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken }) =>
  ask({ port: API_PORT }, sandbox.getHost(3000), '/page', headers);

test('a preview reaches a server inside, with the token alone', async () => {
  await sandbox.commands.run('echo hello >page; exec python -m http.server 3000', { background: true, timeoutMs: 0 });
  await expect.poll(visit, PATIENTLY).toMatchObject({ status: 200, text: 'hello\n' });
  expect(await visit({})).toMatchObject({ status: 403 });
});

describe('a frozen sandbox', () => {
  let group: string;
  const isFrozen = async () => (await asRoot(`cat ${group}/cgroup.events`)).includes('frozen 1');

  async function freeze(): Promise<void> {
    await cli(`freeze ${sandbox.sandboxId}`);
    await expect.poll(isFrozen, PATIENTLY).toBe(true);
  }

  beforeAll(async () => {
    group = `/sys/fs/cgroup${await asRoot(`cut -d: -f3 /proc/$(pgrep -f '^python -m http.server')/cgroup`)}`;
  });

  test('is stopped by the kernel, and goes on when it is thawed', async () => {
    await freeze();
    await expect(stdoutOf(sandbox, 'true')).rejects.toThrow(/frozen/);
    await cli(`thaw ${sandbox.sandboxId}`);
    expect(await isFrozen()).toBe(false);
    expect(await visit()).toMatchObject({ status: 200, text: 'hello\n' });
    expect(await stdoutOf(sandbox, 'curl -sS https://api.test/')).toMatch(/^got Bearer/);
  });

  test('can be killed', async () => {
    await freeze();
    await cli(`kill ${sandbox.sandboxId}`);
    await expect.poll(() => asRoot(`ls -d ${group} || true`), PATIENTLY).toBe('');
  });
});
