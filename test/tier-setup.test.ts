import * as fs from 'node:fs';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { tolerating } from '../src/core/errors.ts';
import { hostPaths } from '../src/core/host-paths.ts';
import { runtimeRecordPath } from '../src/core/tier-runtimes.ts';
import { DEBIAN_KEYRING } from '../src/setup/host-packages.ts';
import { DebianMirror } from './support/debian-mirror.ts';
import { guestPids, output } from './support/fixtures.ts';
import { PrivateHost } from './support/private-host.ts';
import { TestServer, until } from './support/server.ts';
import { EMULATED } from './support/tiers.ts';

const CONFIG = `
host: { ${EMULATED} }
policies: { gv: { tier: gvisor } }
pools: [{ policy: gv, size: 1 }]
`;

const host = new PrivateHost();
let mirror;
let server;

beforeAll(async () => {
  mirror = new DebianMirror();
  await host.start();
  host.sh(`mount --bind ${mirror.keyring} ${DEBIAN_KEYRING}`);
  server = new TestServer({ config: CONFIG, via: host.via, env: host.env });
  server.runDir = host.path(server.runDir);
  await server.start();
});
afterAll(async () => {
  await server?.destroy();
  await host.destroy();
  mirror.destroy();
});

const fromMirror = () => ({ STOCKADE_DEBIAN_MIRROR: mirror.url });
const record = host.path.bind(host, runtimeRecordPath('gvisor'));
const installed = () => JSON.parse(fs.readFileSync(record(), 'utf8'));
const trees = () => fs.readdirSync(host.path(hostPaths.tiers)).filter((name) => name !== 'gvisor.json');

function isRunning({ root }) {
  const { ino } = fs.statSync(host.path(`${root}/usr/bin/runsc`));
  return guestPids(server).some(
    (pid) => tolerating(['ENOENT', 'ESRCH', 'EACCES'], () => fs.statSync(`/proc/${pid}/exe`))?.ino === ino,
  );
}

test('a tier that is not installed is refused with the fix, and the server warns of emulation', async () => {
  await expect(server.create({ policy: 'gv' })).rejects.toThrow(
    'not installed. On the host, run: stockade setup gvisor',
  );
  expect(server.log).toContain('microVMs are emulated');
  await until(() => server.log.includes('stays empty, since the gvisor tier is not available'), 'the pool to say so');
});

test.each([
  ['lists that a stranger signed', () => mirror.publish('1', 'stranger'), /not signed/],
  [
    'a package that is not the one in the lists',
    () => {
      mirror.publish('1');
      fs.writeFileSync(`${mirror.dir}/runsc.deb`, 'x', { flag: 'r+' });
    },
    /Hash Sum mismatch/,
  ],
])('set-up refuses %s, and leaves nothing', async (_, spoil, cause) => {
  spoil();
  const { status, stderr } = await host.cli(['setup', 'gvisor'], fromMirror());
  expect([status, stderr]).toEqual([125, expect.stringMatching(cause)]);
  expect(fs.readdirSync(host.path(hostPaths.tiers))).toEqual([]);
});

test('set-up gives a running server the tier, and needs no mirror the second time', async () => {
  mirror.publish('1');
  await host.setup(['gvisor'], fromMirror());
  expect(fs.statSync(host.path(`${installed().root}/usr/bin/runsc`)).mode & 0o7777).toBe(0o755);
  await server.poolsFull();
  expect(server.log.match(/stays empty|did not start/g)).toHaveLength(1);
  expect(await host.setup(['gvisor'])).toBe('stockade: this host is ready\n');
});

test('after a refresh new sandboxes get the new runtime, and the old one stays for as long as one runs from it', async () => {
  const old = installed();
  const running = await server.create({ policy: 'gv' });
  await server.poolsFull();
  expect(await host.setup(['--refresh', 'gvisor'], fromMirror())).toContain('the gvisor tier is up to date');
  mirror.publish('2');
  expect(await host.setup(['--refresh', 'gvisor'], fromMirror())).toMatch(/get runsc 2.*can no longer be restored/);
  const fresh = await server.create({ policy: 'gv' });

  fs.utimesSync(record(), 0, 0);
  fs.mkdirSync(host.path(`${hostPaths.tiers}/.draft/left-by-a-kill`), { recursive: true });
  await host.setup();
  expect(trees().sort()).toEqual([old, installed()].map(({ id }) => `gvisor-${id}`).sort());
  expect(await output(running, 'echo on')).toBe('on\n');

  await running.kill();
  await until(() => !isRunning(old), 'the old runtime to end');
  await host.setup();
  expect(trees()).toEqual([`gvisor-${installed().id}`]);
  expect(await output(fresh, 'echo new')).toBe('new\n');
});
