import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { GuestCall } from '../src/channel/guest-call.ts';
import { parseConfig } from '../src/config/load.ts';
import { newSandboxId } from '../src/core/ids.ts';
import { findCgroupLayout } from '../src/jailer/cgroup-layout.ts';
import { Cgroups } from '../src/jailer/cgroups.ts';
import { JailerClient } from '../src/jailer/client.ts';
import { DEFAULT_POLICY } from '../src/policy/policy.ts';
import { requireImages } from '../src/setup/current-images.ts';
import { specOf } from '../src/worker/seam.ts';
import { TestWorker } from './support/cluster-members.ts';
import { statusField } from './support/fixtures.ts';
import { TestLeader } from './support/leader.ts';
import { run, STOCKADE, until } from './support/server.ts';

// One real worker, with its jailer, goes through these in order. The test is its leader.
const LONG_MS = 600_000;
const FIND_IN_SPARSE_FILE = `import os, sys
file, end = os.open(sys.argv[1], os.O_RDONLY), 0
while True:
    start = os.lseek(file, end, os.SEEK_DATA)
    end = os.lseek(file, start, os.SEEK_HOLE)
    if sys.argv[2].encode() in os.pread(file, end - start, start): break`;
let leader;
let machine;
let link;
let spec;

const isFrozen = ({ slot }) => new Cgroups(findCgroupLayout(), machine.instance).hasFrozen(slot);
const probe = async (path) => (await fetch(`http://127.0.0.1:7375${path}`)).status;
const call = async (ref, operation, request) =>
  new GuestCall(await link.worker.open(ref), operation, request, { signal: AbortSignal.timeout(60_000) });

async function start(changes) {
  const request = {
    ...{ id: newSandboxId(), epoch: 1, env: {}, volumes: [], network: {}, frozen: false, pauseAtDeadline: false },
    ...{ policy: DEFAULT_POLICY, limits: DEFAULT_POLICY.limits, timeoutMs: LONG_MS, ...changes },
    image: { base: requireImages().images.base, layers: [] },
    payer: { project: 'p', session: 's' },
  };
  const { slot, startedAtMs } = await link.worker.start(request);
  return { ...specOf(request, startedAtMs), slot };
}

async function admit(specs) {
  await link.worker.setGate(parseConfig('', '').gate);
  const alive = await link.worker.recover(specs);
  await link.renew(LONG_MS);
  return alive;
}

async function startWorker() {
  machine.starting = machine.start();
  link = await Promise.race([leader.nextLink(), machine.starting]);
}

beforeAll(async () => {
  leader = await TestLeader.start({ leaseMs: LONG_MS });
  const workerConfigPath = `${leader.home}/worker.yaml`;
  writeFileSync(workerConfigPath, 'host: { maxSandboxes: 7 }');
  const workerFlags = ['--probe-port', '7375'];
  const cluster = { home: leader.home, workerUrl: `127.0.0.1:${leader.address.port}`, workerConfigPath, workerFlags };
  machine = Object.assign(new TestWorker(cluster, 'one'), { token: await leader.token('one') });
  await startWorker();
});

afterAll(async () => {
  await machine.destroy();
  await leader.close();
  expect(machine.log).not.toContain('went unhandled');
});

test('a worker is not root, and starts nothing before it has been reconciled and has a lease', async () => {
  expect(statusField(machine.process.pid, 'Uid')).not.toMatch(/\b0\b/);
  expect(statSync(`${machine.dataDir}/state/membership.json`).mode & 0o777).toBe(0o600);
  expect(link.facts).toMatchObject({ name: 'one', maxSandboxes: 7 });
  await link.renew(LONG_MS);
  await expect(start()).rejects.toThrow('no lease');
  expect([await probe('/live'), await probe('/ready')]).toEqual([200, 503]);
  await admit([]);
  expect(await probe('/ready')).toBe(200);
  spec = await start();
  expect(await (await call(spec, 'env', {})).result()).toEqual({ env: {} });
});

test('while it is cut off it ends a sandbox at its deadline, and tells the next leader', async () => {
  const brief = await start({ timeoutMs: 300 });
  await leader.lead({ term: 2, leaseMs: LONG_MS });
  link = await leader.nextLink();
  await sleep(brief.deadlineMs + 400 - Date.now());
  expect([isFrozen(spec), await probe('/ready')]).toEqual([false, 503]);
  expect(await admit([spec, brief])).toEqual([spec.id]);
  expect(leader.argumentsOf('ended')).toMatchObject([{ id: brief.id, reason: 'lifetime' }]);
});

test('the jailer freezes its sandboxes when the lease lapses, though the worker has stopped', async () => {
  await (await call(spec, 'write', { user: 'user', path: '~/f', metadata: {} })).upload([Buffer.from(spec.id)]);
  await link.renew(2000);
  await machine.signal('SIGSTOP');
  await until(() => isFrozen(spec), 'the freeze');
  const disks = `/var/lib/stockade/disks/${machine.instance}`;
  const disk = `${disks}/${readdirSync(disks).find((name) => name.includes(spec.slot))}`;
  await until(
    async () => (await run('python3', ['-c', FIND_IN_SPARSE_FILE, disk, spec.id])).status === 0,
    'the sync',
    4000,
  );
  await machine.signal('SIGCONT');
});

test('neither a renewal alone nor a new jailer thaws or starts anything', async () => {
  await expect(link.renew(LONG_MS)).rejects.toMatchObject({ code: 'unavailable' });
  link = await leader.nextLink();
  const { jailerPid } = machine;
  process.kill(jailerPid, 'SIGKILL');
  await until(() => machine.jailerPid !== jailerPid, 'the next jailer');
  await link.renew(LONG_MS);
  const jailer = new JailerClient(`${machine.runDir}/jailer.sock`, () => {});
  const limits = { cpus: 1, memoryBytes: 2 ** 28, processes: 64 };
  const sizes = { diskBytes: 2 ** 28, sharedMemoryBytes: 2 ** 20 };
  const shape = { tier: 'container', image: spec.image, volumes: [], readOnlyRoot: false, sudo: false, ...sizes };
  await expect(jailer.call('create', { shape, limits, spare: false })).rejects.toThrow('lease has lapsed');
  const { slot } = await jailer.call('create', { shape, limits, spare: true });
  const terms = { limits, deadlineMs: null, freezeAtDeadline: false, frozen: false };
  await expect(jailer.call('claim', { slot, ...terms })).rejects.toThrow('lease has lapsed');
  await jailer.call('destroy', { slot });
  await jailer.close();
  expect(await link.worker.recover([spec])).toEqual([spec.id]);
  expect(isFrozen(spec)).toBe(true);
  await link.renew(LONG_MS);
  expect(await (await call(spec, 'env', {})).result()).toEqual({ env: {} });
});

test('a worker that was killed comes back as the same boot, and destroys what was given up without thawing it', async () => {
  const given = await start();
  const { boot } = link.facts;
  await link.renew(2000);
  await machine.signal('SIGKILL');
  await until(() => isFrozen(given), 'the freeze');
  await startWorker();
  expect([link.facts.boot, isFrozen(given)]).toEqual([boot, true]);
  expect(await admit([spec])).toEqual([spec.id]);
  await until(() => !new Cgroups(findCgroupLayout(), machine.instance).slots().includes(given.slot), 'its end');
  expect(isFrozen(spec)).toBe(false);
  await machine.starting;
});

test('after SIGTERM it asks to be drained, and exits once it is empty and released', async () => {
  machine.process.kill('SIGTERM');
  await until(async () => (await link.renew(LONG_MS)).leaving, 'its request');
  await link.release();
  await sleep(150);
  expect(machine.isRunning).toBe(true);
  await link.worker.stop(spec).catch(() => {});
  expect(await machine.exited).toEqual([0, null]);
});

test("a config with a server's sections is refused", async () => {
  const path = `${leader.home}/server.yaml`;
  writeFileSync(path, 'defaultPolicy: strict');
  const args = ['worker', '--join', machine.join, '--data-dir', machine.dataDir, '--config', path];
  expect((await run(STOCKADE, args)).stderr).toContain('has defaultPolicy, which a worker would not apply');
});
