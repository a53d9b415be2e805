import * as fs from 'node:fs';
import { Sandbox } from 'e2b';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { instancePaths } from '../src/core/host-paths.ts';
import { MiB } from '../src/core/units.ts';
import { JailerClient } from '../src/jailer/client.ts';
import { freeDiskBytes } from '../src/jailer/disk-guard.ts';
import { auditOf, guestPids, output, sandboxOn, useServer } from './support/fixtures.ts';
import { leftovers } from './support/leftovers.ts';
import { run, until } from './support/server.ts';
import { stateOf, stored } from './support/state.ts';
import { volumeOn } from './support/volumes.ts';

const shared = fs.realpathSync(fs.mkdtempSync('/tmp/stockade-test-'));
fs.chownSync(shared, 4321, 4321);
afterAll(() => fs.rmSync(shared, { recursive: true }));

const server = useServer({
  config: `pools: []
defaultPolicy: gvisor
volumes: { host: { work: { path: ${shared}, projects: [default], access: writable } } }
policies:
  gvisor:
    tier: gvisor
    limits: { memory: 256MiB }
    volumes: [{ host: work, access: writable }, { allow: "*", access: writable }]`,
});

/** Leaves a process behind that runs `script`, and gives its pid. */
const background = async (sandbox, script) => (await output(sandbox, `(${script}) >/dev/null 2>&1 & echo $!`)).trim();
const carriesOn = async (sandbox, pid) => expect(await output(sandbox, `kill -0 ${pid} && echo yes`)).toBe('yes\n');

async function withSleeper(options) {
  const sandbox = await sandboxOn(server, options);
  return { sandbox, pid: await background(sandbox, 'exec sleep 999') };
}

function jailer() {
  const client = new JailerClient(instancePaths(server.instance).jailerSocket, () => {});
  onTestFinished(() => client.close());
  return client;
}

/** Changes what the jailer keeps in reserve, and gives the function that changes it back. */
async function withBudget(change) {
  const [root, budget] = [jailer(), JSON.parse(fs.readFileSync(`${server.runDir}/budget.json`, 'utf8'))];
  await root.call('budget', { ...budget, ...change });
  return () => root.call('budget', budget);
}

function theMemory() {
  const [id, ...others] = fs.readdirSync(`${server.storeDir}/memories`);
  expect(others).toEqual([]);
  const dir = `${server.storeDir}/memories/${id}`;
  return { id, dir, manifest: JSON.parse(fs.readFileSync(`${dir}/manifest.json`, 'utf8')) };
}

const memoryFiles = () => ['memories', 'drafts', 'seals'].flatMap((dir) => fs.readdirSync(`${server.storeDir}/${dir}`));

/** Python that takes so many MiB, and then waits. */
const holding = (mebibytes) =>
  `exec python3 -c 'import time; x = b"x" * (${mebibytes} << 20); open("held", "w"); time.sleep(999)'`;

describe('a checkpoint', () => {
  // This refusal takes its time, and so is asked for before the other tests.
  let stalled;
  beforeAll(async () => {
    const sandbox = await server.create();
    sandbox.commands.run('kill -STOP 1; touch /tmp/stopped', { user: 'root' }).catch(() => {});
    await until(
      () => guestPids(server).some((pid) => fs.existsSync(`/proc/${pid}/root/tmp/stopped`)),
      'the agent to stop',
    );
    stalled = { sandbox, refusal: sandbox.pause().catch((error) => error) };
  });

  test('that does not restore is refused, and the original runs on', async () => {
    const sandbox = await sandboxOn(server, { volumeMounts: { '/work': 'work' } });
    const pid = await background(sandbox, 'exec sleep 999 >/work/open');
    await until(() => fs.existsSync(`${shared}/open`), 'the file');
    fs.rmSync(`${shared}/open`);
    await expect(sandbox.pause()).rejects.toThrow(/not paused.*a trial of restoring it failed/);
    expect(memoryFiles()).toEqual([expect.not.stringContaining('memory')]);
    await carriesOn(sandbox, pid);
  });

  test('is tried out where it can change no file, volume or host directory', async () => {
    const volume = await volumeOn(server);
    const sandbox = await sandboxOn(server, { volumeMounts: { '/work': 'work', '/volume': volume } });
    // Each line is written once, unless a copy writes it too.
    const files = 'count /volume/count /work/count';
    const count = `import itertools, time
files = [open(path, "a", 1) for path in "${files}".split()]
for n in itertools.count():
  for file in files: print(n, file=file)
  time.sleep(0.001)`;
    await sandbox.files.write('count.py', count);
    const pid = await background(sandbox, 'exec python3 count.py');
    await until(() => fs.existsSync(`${shared}/count`), 'the counting');
    await sandbox.pause();
    const atPause = fs.readFileSync(`${shared}/count`, 'utf8');
    await sandbox.connect();
    await until(() => fs.readFileSync(`${shared}/count`, 'utf8') !== atPause, 'the counting to go on');
    expect(await output(sandbox, `kill ${pid}; awk '$0 != FNR - 1 { print FILENAME, FNR; exit }' ${files}`)).toBe('');
  });

  test('is for root alone, takes no RAM, and is refused elsewhere by what differs', async () => {
    const { sandbox, pid } = await withSleeper();
    await sandbox.pause();
    const { dir, manifest } = theMemory();
    expect(fs.statSync(dir)).toMatchObject({ uid: 0, mode: 0o40700 });
    const cached = await run('sh', ['-c', 'fincore -nbo RES "$0"/state/*', dir]);
    expect(Math.max(...cached.stdout.match(/\d+/g))).toBeLessThan(manifest.bytes / 10);
    const [version, processor] = Object.keys(manifest.fingerprint);
    const otherwise = (name, value) => ({ fingerprint: { ...manifest.fingerprint, [name]: value } });
    for (const [change, why] of [
      [otherwise(version, '1999'), "gVisor's version changed from 1999 to "],
      [otherwise(processor, 'fpu'), "the processor's features changed"],
      [{ guestBundle: '/gone' }, 'the agent that it ran, /gone, is gone'],
    ]) {
      fs.writeFileSync(`${dir}/manifest.json`, JSON.stringify({ ...manifest, ...change }));
      await expect(sandbox.connect()).rejects.toThrow(why);
    }
    fs.writeFileSync(`${dir}/manifest.json`, JSON.stringify(manifest));

    // A restore that fails spends nothing.
    fs.renameSync(`${dir}/state/pages.img`, `${dir}/aside`);
    fs.writeFileSync(`${dir}/state/pages.img`, '');
    await expect(sandbox.connect()).rejects.toThrow('cannot be restored here');
    fs.renameSync(`${dir}/aside`, `${dir}/state/pages.img`);
    await carriesOn(await sandbox.connect(), pid);
  });

  test('is not restored over files that a lost resume has changed, and those can be had', async () => {
    const sandbox = await sandboxOn(server, { volumeMounts: { '/work': 'work' } });
    await background(sandbox, 'until [ -e /work/go ]; do sleep 0.02; done; echo newer >file; touch /work/done');
    await sandbox.pause();
    // As by a server that died before it had written the row.
    const { id: memory, manifest } = theMemory();
    const { emulated: _, ...limits } = manifest.shape.machine;
    const root = jailer();
    const { slot } = await root.call('create', {
      shape: manifest.shape,
      limits,
      spare: false,
      disk: manifest.disk,
      memory,
    });
    fs.writeFileSync(`${shared}/go`, '');
    await until(() => fs.existsSync(`${shared}/done`), 'the write');
    await root.call('destroy', { slot });
    await expect(sandbox.connect()).rejects.toThrow('its files are newer');
    expect(await output(await sandbox.connect({ onResume: 'reboot' }), 'cat file')).toBe('newer\n');
  });

  test("is refused if it would eat the disk's reserve, or the disk fills meanwhile", async () => {
    const { sandbox, pid } = await withSleeper();
    const restore = await withBudget({ reserveDiskBytes: Math.floor(1.3 * freeDiskBytes()) });
    const refusal = await sandbox.pause().catch(String);
    await restore();
    expect(refusal).toMatch(/no room: this needs .*host\.reserve\.disk/);

    const inJailer = (...command) =>
      run('nsenter', ['--mount', '-t', String(server.jailerPid), ...command, `${server.storeDir}/drafts`]);
    await inJailer('mount', '-t', 'tmpfs', '-o', 'size=4m', 'tmpfs');
    onTestFinished(() => inJailer('umount'));
    await expect(sandbox.pause()).rejects.toThrow(/no room: .* is full/);
    expect((await inJailer('ls')).stdout).toBe('');
    await carriesOn(sandbox, pid);
  });

  test('of a guest that has stopped its agent is refused', async () => {
    expect((await stalled.refusal).message).toMatch(/not paused.*agent was asked to prepare, and took more than 10s/);
    expect(await stateOf(server, stalled.sandbox)).toBe('running');
    await stalled.sandbox.kill();
  });
});

test('in the middle of a save, the jailer or the server can die and a guest at its limit lives, and a kill ends it', async () => {
  const sandbox = await sandboxOn(server);
  const pid = await background(sandbox, holding(220));
  await until(() => sandbox.files.exists('held'), 'the memory to be taken');
  const saving = () => until(() => stored(server).drafts, 'the save');

  // The next jailer saves again, unless the kill comes too late, in the trial.
  const snapshot = sandbox.createSnapshot().catch((error) => {
    expect(error.message).toContain('a trial of restoring it failed');
    return sandbox.createSnapshot();
  });
  await saving();
  process.kill(server.jailerPid, 'SIGKILL');
  const copy = await sandboxOn(server, { template: (await snapshot).snapshotId });
  await Promise.all([carriesOn(sandbox, pid), carriesOn(copy, pid)]);

  const cut = expect(copy.pause()).rejects.toThrow();
  await saving();
  await copy.kill();
  await cut;
  await Sandbox.deleteSnapshot((await snapshot).snapshotId, server.sdk);

  const lost = expect(sandbox.pause()).rejects.toThrow();
  await saving();
  await server.signal('SIGKILL');
  await lost;
  await server.start();
  await carriesOn(sandbox, pid);
  expect(stored(server).drafts).toBeUndefined();
  expect(fs.readdirSync(`${server.storeDir}/memories`)).toEqual([]);
});

describe('a sandbox that goes over its memory limit', () => {
  const WHY = 'it went over its memory limit of 256MiB';

  test('says so to its caller, in its log and in the audit log', async () => {
    const sandbox = await sandboxOn(server);
    await expect(output(sandbox, holding(600))).rejects.toThrow(WHY);
    expect((await server.cli(['logs', sandbox.sandboxId])).stdout).toContain(`error  The sandbox ended because ${WHY}`);
    const [end] = await auditOf(server, `type=sandbox.end&sandbox=${sandbox.sandboxId}`);
    expect(end.details.reason).toBe('memory');
    const stateFor = async (key) => (await server.api('GET', `/sandboxes/${sandbox.sandboxId}`, { key })).body.message;
    expect(await stateFor(server.key)).toContain(WHY);
    await server.api('PUT', '/stockade/v1/projects/other', { body: {} });
    const { body: other } = await server.api('POST', '/stockade/v1/keys', { body: { project: 'other' } });
    expect(await stateFor(other.key)).toContain('It may have been killed');
  });

  test("is told apart from one that goes whole to keep the host's reserve", async () => {
    const sandbox = await sandboxOn(server);
    const restore = await withBudget({ memoryBytes: 200 * MiB });
    const why = await output(sandbox, holding(190)).catch(String);
    await restore();
    expect(why).toContain('all sandboxes together were at their limit (host.memory)');
  });

  test('says so if no server was there, and its files are kept', async () => {
    const sandbox = await sandboxOn(server, { volumeMounts: { '/work': 'work' }, lifecycle: { onTimeout: 'pause' } });
    await background(sandbox, `touch mine; until [ -e /work/grow ]; do sleep 0.02; done; ${holding(600)}`);
    await server.signal('SIGKILL');
    fs.writeFileSync(`${shared}/grow`, '');
    await until(() => !fs.existsSync(server.runDir), 'the jailer to clean up and leave');
    await server.start();
    await expect(sandbox.connect()).rejects.toThrow(WHY);
    expect(await (await sandbox.connect({ onResume: 'reboot' })).files.exists('mine')).toBe(true);
  });
});

test('nothing is left over', async () => {
  await expect.poll(() => ({ ...leftovers(server), ...stored(server) }), { timeout: 20_000 }).toEqual({});
  expect([...memoryFiles(), ...fs.readdirSync(`${server.storeDir}/epitaphs`)]).toEqual([]);
});
