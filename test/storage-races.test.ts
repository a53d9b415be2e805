import { closeSync, openSync, readdirSync, readSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { instancePaths } from '../src/core/host-paths.ts';
import { randomHex } from '../src/core/ids.ts';
import { JailerClient } from '../src/jailer/client.ts';
import { auditOf, ofEachProcess, output, sandboxOn, slotOf, useServer } from './support/fixtures.ts';
import { attempt, until } from './support/server.ts';
import { groupOfSandbox } from './support/state.ts';
import { volumeOn } from './support/volumes.ts';

const server = useServer({
  config: `pools: []
policies:
  reader: { volumes: [{ allow: "*" }] }
  small: { limits: { disk: 32MiB }, network: [{ allow: api.example.com, methods: [GET] }, { allow: "preset:npm" }] }`,
});

/** Asks the test server's jailer for layers, which go when the test ends. */
function capturer() {
  const jailer = new JailerClient(instancePaths(server.instance).jailerSocket, () => {});
  const layers = new Set();
  onTestFinished(async () => {
    for (const id of layers) await jailer.call('remove', { id });
    await jailer.close();
  });
  return async (source, layer = randomHex(24)) => {
    layers.add(layer);
    await jailer.call('capture', { source, layer });
    return layer;
  };
}

/** Freezing an ext4 filesystem clears its "needs recovery" flag, and stopping its writers does not. */
function wasFrozen(layer) {
  const [file, features] = [openSync(`${server.storeDir}/layers/${layer}`, 'r'), Buffer.alloc(4)];
  readSync(file, features, 0, 4, 1024 + 0x60);
  closeSync(file);
  return (features.readUInt32LE() & 4) === 0;
}

test("a paused sandbox's disk is copied under both its names at once, as by a snapshot and a backup", async () => {
  const sandbox = await sandboxOn(server);
  const slot = await slotOf(sandbox);
  await output(sandbox, 'head -c 100M /dev/zero >big');
  await sandbox.pause();
  const [stored] = readdirSync(`${server.storeDir}/disks`);
  const capture = capturer();
  const layers = await Promise.all([capture({ slot }), capture({ stored })]);
  expect(layers.map(wasFrozen)).toEqual([true, true]);
});

test('requests for one layer that overlap do not disturb its draft', async () => {
  const slot = await slotOf(await sandboxOn(server));
  const [capture, layer] = [capturer(), randomHex(24)];
  expect(await Promise.all([1, 2, 3].map(() => capture({ slot }, layer)))).toEqual([layer, layer, layer]);
});

test('a sandbox with a volume may have handed its files to another, so its filesystem is frozen for a copy', async () => {
  const volume = await volumeOn(server);
  const sandbox = await sandboxOn(server, { policy: 'reader', volumeMounts: { '/mnt/v': volume } });
  expect(wasFrozen(await capturer()({ slot: await slotOf(sandbox) }))).toBe(true);
});

test.each([
  ['blocks', 'cat /dev/zero >fill/big; for n in $(seq 300); do echo x >fill/$n; done; sync; cat /dev/zero >>fill/big'],
  ['inodes', 'cd fill; seq 5000 | xargs touch'],
])('a sandbox whose disk is out of %s boots from its files, and can free some', async (_, fill) => {
  const sandbox = await sandboxOn(server, { policy: 'small' });
  expect((await attempt(sandbox, `mkdir fill; ${fill}`)).stderr).toContain('No space');
  for (const again of [true, false]) {
    await sandbox.pause({ keepMemory: false });
    await sandbox.connect();
    if (again) await attempt(sandbox, 'seq 6000 6020 | (cd fill; xargs touch); cat /dev/zero >>fill/6000');
  }
  expect(await output(sandbox, 'rm -r fill; sync; echo ok >note; cat note')).toBe('ok\n');
});

test('a reset succeeds if the old processes die in the middle of it', async () => {
  const sandbox = await sandboxOn(server, { lifecycle: { onTimeout: 'pause' } });
  const group = await groupOfSandbox(server, sandbox);
  const pids = ofEachProcess('cgroup').filter(({ text }) => text.includes(group));
  process.kill(server.jailerPid, 'SIGSTOP');
  const reset = server.api('POST', `/stockade/v1/sandboxes/${sandbox.sandboxId}/reset`, { body: { snapshot: 'base' } });
  try {
    await until(async () => (await auditOf(server, 'type=sandbox.reset')).length > 0, 'the reset to begin');
    for (const { pid } of pids) process.kill(pid, 'SIGKILL');
  } finally {
    process.kill(server.jailerPid, 'SIGCONT');
  }
  expect((await reset).status).toBe(200);
  expect(await output(sandbox, 'echo ok')).toBe('ok\n');
});

test("a warm slot runs nothing of a user's image, which could hold up every project's pool", async () => {
  const source = await sandboxOn(server);
  const shell = 'rm /bin/bash; printf "#!/bin/sh\\ntouch /tmp/ran" >/bin/bash; chmod 755 /bin/bash';
  await output(source, shell, { user: 'root' });
  await source.createSnapshot({ name: 'odd' });
  await server.cli(['pools', 'set', 'odd', '1']);
  await server.poolsFull();
  expect((await server.api('GET', '/stockade/v1/server')).body.pools).toMatchObject([{ ready: 1 }]);
  expect(await (await sandboxOn(server, { template: 'odd' })).files.exists('/tmp/ran')).toBe(false);
});
