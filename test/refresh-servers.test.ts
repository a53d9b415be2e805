import { Sandbox, Template } from 'e2b';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { auditOf, output } from './support/fixtures.ts';
import { PrivateHost } from './support/private-host.ts';
import { TestServer, until } from './support/server.ts';

const host = new PrivateHost();
/** The user who refreshes has the keys of `own` alone. */
let own;
let other;

async function startServer(config) {
  const server = new TestServer({ config, via: host.via, env: host.env });
  server.runDir = host.path(server.runDir);
  await server.start();
  await server.poolsFull();
  return server;
}

beforeAll(async () => {
  await host.start();
  host.mirrorDoes('echo old >etc/patch');
  own = await startServer('pools: [{ size: 1 }, { template: minimal, size: 1 }]');
  other = await startServer('pools: [{ size: 1 }]');
});
afterAll(async () => {
  await Promise.all([own?.destroy(), other?.destroy()]);
  await host.destroy();
});

const patchOf = async (sandbox) => (await output(sandbox, 'cat /etc/patch')).trim();

async function patchOfNew(server, template) {
  const sandbox = await server.create({ template });
  return patchOf(sandbox).finally(() => sandbox.kill());
}

test('after a refresh new sandboxes get the new images, and all else keeps the old until it is gone', async () => {
  const old = host.current.images;
  const build = () => Template.build(Template().fromTemplate('base').runCmd('cp /etc/patch ~/seen'), 'app', own.sdk);
  await build();
  const [running, paused] = [await own.create(), await own.create()];
  const { snapshotId } = await running.createSnapshot();
  await paused.pause({ keepMemory: false });
  await own.poolsFull();

  host.mirrorDoes('echo new >etc/patch');
  const stderr = await host.setup(['--refresh'], { HOME: own.home });
  expect((await own.api('GET', '/stockade/v1/server')).body.pools).toMatchObject([{ ready: 1 }, { ready: 1 }]);
  expect([await patchOfNew(own, 'base'), await patchOfNew(own, 'minimal')]).toEqual(['new', 'new']);
  expect(stderr).toContain('templates still on an old image: app:default.');
  expect(stderr).toContain(`snapshots still on an old image: ${snapshotId}`);
  expect(stderr).toMatch(new RegExp(`sandboxes still on an old image: .*${paused.sandboxId}`));
  expect(stderr).not.toContain(other.dataDir);

  await until(async () => (await auditOf(other, 'type=image.refresh')).length === 1, 'the other server to notice');
  await until(async () => (await patchOfNew(other, 'base')) === 'new', 'the other server to use the new base');

  const tidied = async () => {
    host.letTimePass();
    await host.setup();
    return host.images;
  };
  await until(async () => !(await tidied()).includes(old.minimal), 'the old minimal to go');
  await own.signal('SIGTERM');
  expect(await tidied()).toContain(old.base);
  await own.start();
  const resumed = await Sandbox.connect(paused.sandboxId, own.sdk);
  const kept = [patchOf(running), patchOf(resumed), patchOfNew(own, 'app'), patchOfNew(own, snapshotId)];
  expect(await Promise.all(kept)).toEqual(['old', 'old', 'old', 'old']);

  await build();
  const rebuilt = await own.create({ template: 'app' });
  expect(await output(rebuilt, 'cat /etc/patch ~/seen')).toBe('new\nnew\n');
  await Promise.all([running.kill(), resumed.kill()]);
  await Sandbox.deleteSnapshot(snapshotId, own.sdk);
  expect((await own.api('GET', '/stockade/v1/images')).body.outdated).toEqual([]);
  await until(async () => !(await tidied()).includes(old.base), 'the old base to go');
}, 120_000);

test("only an operator has a server take up images, and an admin sees no other project's things", async () => {
  await own.api('PUT', '/stockade/v1/projects/acme', { body: {} });
  const keyOf = async (body) => (await own.api('POST', '/stockade/v1/keys', { body })).body.key;
  const [admin, runner] = [await keyOf({ project: 'acme', role: 'admin' }), await keyOf({ role: 'runner' })];
  const [mine, theirs] = [await own.create(), await own.create({ apiKey: admin })];
  expect(await host.setup(['--refresh'], { HOME: own.home })).toContain(`acme/${theirs.sandboxId}`);

  const outdated = async (key) =>
    (await own.api('GET', '/stockade/v1/images', { key })).body.outdated.map(({ id }) => id);
  expect(await outdated(admin)).toEqual([theirs.sandboxId]);
  expect(await outdated(own.key)).toContain(mine.sandboxId);
  expect((await own.api('GET', '/stockade/v1/images', { key: runner })).status).toBe(403);
  expect((await own.api('POST', '/stockade/v1/images/reload', { key: admin })).status).toBe(403);
});
