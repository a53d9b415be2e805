import { execFileSync } from 'node:child_process';
import { readdirSync, renameSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Sandbox } from 'e2b';
import { expect, onTestFinished, test } from 'vitest';
import { hostPaths } from '../src/core/host-paths.ts';
import { output, ownServer } from './support/fixtures.ts';
import { leftovers } from './support/leftovers.ts';
import { scratchDirectory } from './support/scratch.ts';
import { TestServer, until } from './support/server.ts';
import { groupOfSandbox, isFrozen, powerCycle, stateOf, stored } from './support/state.ts';

const NO_POOL = { config: 'pools: []' };
const SUM = 'cat big note | cksum';
const DELAYS_MS = [0, 5, 15, 40, 100, 250];

async function filled(server, size) {
  const sandbox = await server.create();
  return { sandbox, sum: await output(sandbox, `head -c ${size} /dev/urandom >big; echo n >note; ${SUM}`) };
}

const CRASHES = {
  server: async (server) => {
    await server.signal('SIGKILL');
    await server.start();
  },
  jailer: async (server) => {
    const pid = server.jailerPid;
    process.kill(pid, 'SIGKILL');
    await until(() => server.jailerPid !== pid, 'the next jailer');
  },
};

// A small disk is copied with its processes stopped, and a large one with its filesystem frozen.
test.each([
  ['server', '60M'],
  ['jailer', '60M'],
  ['jailer', '30M'],
])(
  'kill -9 of the %s at any moment of a snapshot leaves it whole or absent (%s)',
  async (victim, size) => {
    const server = await ownServer(NO_POOL);
    const { sandbox, sum } = await filled(server, size);
    const group = await groupOfSandbox(server, sandbox);
    const frozen = async () => {
      const isStill = () => isFrozen(group) || readdirSync(`${server.runDir}/frozen`).length > 0;
      for (const giveUpAt = Date.now() + 5000; !isStill() && Date.now() < giveUpAt; ) await nextTurn();
    };
    const acknowledged = [];
    for (const moment of [frozen, ...DELAYS_MS.map((ms) => () => sleep(ms))]) {
      const taking = sandbox.createSnapshot().then(
        ({ snapshotId }) => acknowledged.push(snapshotId),
        () => {},
      );
      await moment();
      await CRASHES[victim](server);
      await taking;
      // It would wait for good in a sandbox that was left frozen.
      await output(sandbox, 'touch probe');
    }
    const ids = (await sandbox.listSnapshots().nextItems()).map(({ snapshotId }) => snapshotId);
    expect(ids).toEqual(expect.arrayContaining(acknowledged));
    expect(stored(server)).toEqual(ids.length > 0 ? { layers: ids.length } : {});
    for (const template of ids) expect(await output(await server.create({ template }), SUM)).toBe(sum);
  },
  120_000,
);

test.each([
  ['server', true],
  ['server', false],
  ['jailer', true],
  ['jailer', false],
])(
  'kill -9 of the %s at any moment of a pause or a resume (memory: %s) loses no write',
  async (victim, keepMemory) => {
    const server = await ownServer(NO_POOL);
    const sandbox = await server.create();
    let expected = '';
    for (const delayMs of [0, 4, 12, 40]) {
      await output(sandbox, `echo ${delayMs} >>log; head -c 20M /dev/zero >dirty`);
      expected += `${delayMs}\n`;
      for (const [step, state] of [
        [() => sandbox.pause({ keepMemory }), 'paused'],
        [() => sandbox.connect(), 'running'],
      ]) {
        const done = step().then(
          () => true,
          () => false,
        );
        await sleep(delayMs);
        await CRASHES[victim](server);
        expect((await done) ? [state] : ['running', 'paused']).toContain(await stateOf(server, sandbox));
      }
      await sandbox.connect();
      expect(await sandbox.files.read('log')).toBe(expected);
    }
    await sandbox.kill();
    await CRASHES.server(server);
    expect(stored(server)).toEqual({});
    await expect.poll(() => leftovers(server), { timeout: 50_000 }).toEqual({});
  },
  120_000,
);

test('snapshots outlast a reboot, and a database that is put aside for a while loses none', async () => {
  const server = await ownServer(NO_POOL);
  const { sandbox, sum } = await filled(server, '1M');
  const { snapshotId: template } = await sandbox.createSnapshot();
  await powerCycle(server);
  await server.signal('SIGTERM');
  execFileSync('mv', [server.stateDir, `${server.home}/aside`]);
  await server.start();
  expect(await Sandbox.listSnapshots(server.sdk).nextItems()).toEqual([]);
  await server.signal('SIGTERM');
  rmSync(server.stateDir, { recursive: true });
  execFileSync('mv', [`${server.home}/aside`, server.stateDir]);
  await server.start();
  expect(await output(await server.create({ template }), SUM)).toBe(sum);
});

/** One small disk stands in for root's directory and the data directory. The images and programs stay the host's. */
const SMALL_HOST = `cd "$1"; data=$2; shift 2; mkdir -p small; mount -o loop disk small
for name in images programs runtimes; do mkdir -p small/$name; mount --bind ${hostPaths.lib}/$name small/$name; done
mkdir -p small/data "$data"; mount --bind small/data "$data"; mount --rbind small ${hostPaths.lib}; cd /; exec "$@"`;

async function onSmallHost() {
  const dir = scratchDirectory();
  execFileSync('mkfs.ext4', ['-q', '-m0', `${dir}/disk`, '300M']);
  const server = new TestServer({ config: 'pools: []\nhost: { reserve: { disk: 0B } }' });
  server.command.unshift('unshare', '--mount', 'sh', '-ec', SMALL_HOST, 'sh', dir, server.dataDir);
  await server.start();
  onTestFinished(() => server.destroy(), 60_000);
  return { server, disk: `${dir}/disk` };
}

test.each([
  ['a pause', (sandbox) => sandbox.pause()],
  ['a pause of files only', (sandbox) => sandbox.pause({ keepMemory: false })],
  ['a snapshot', (sandbox) => sandbox.createSnapshot({ name: 'kept' })],
])('a power cut just after %s is acknowledged loses none of it', async (what, keep) => {
  const { server, disk } = await onSmallHost();
  const { sandbox, sum } = await filled(server, '5M');
  await keep(sandbox);
  // The copy has what had reached the disk, and nothing of what the kernel still held.
  process.kill(server.process.pid, 'SIGSTOP');
  execFileSync('cp', [disk, `${disk}.cut`]);
  renameSync(`${disk}.cut`, disk);
  await powerCycle(server);
  const after = what === 'a snapshot' ? server.create({ template: 'kept' }) : sandbox.connect({ onResume: 'reboot' });
  expect(await output(await after, SUM)).toBe(sum);
});

test('on a full host a snapshot is refused, with the fix, and nothing is lost', async () => {
  const { server } = await onSmallHost();
  const lib = `/proc/${server.jailerPid}/root${hostPaths.lib}`;
  const there = { storeDir: `${lib}/stores/${server.instance}` };
  const { sandbox, sum } = await filled(server, '80M');
  await output(sandbox, 'sync big');
  const fill = (leaving) => {
    const { bavail, bsize } = statfsSync(lib);
    writeFileSync(`${lib}/ballast`, Buffer.alloc(bavail * bsize - leaving), { flag: 'a' });
  };
  onTestFinished(() => rmSync(`${lib}/ballast`, { force: true }));
  fill(40e6);
  await expect(sandbox.createSnapshot()).rejects.toThrow(/507.*no room.*stockade prune/);
  await expect(sandbox.fork()).rejects.toThrow('no room');
  expect([stored(there), await sandbox.listSnapshots().nextItems()]).toEqual([{}, []]);
  await sandbox.pause({ keepMemory: false });
  await sandbox.connect();
  expect(await output(sandbox, SUM)).toBe(sum);
  rmSync(`${lib}/ballast`);
  expect(await output(await server.create({ template: (await sandbox.createSnapshot()).snapshotId }), SUM)).toBe(sum);
});
