import type { Sandbox } from 'e2b';
import { afterEach, beforeAll, expect, test } from 'vitest';
import { attempt } from '../../support/server.ts';
import { PATIENCE_MS, PATIENTLY } from './guest.ts';
import { create, stdoutOf, useService } from './service.ts';

useService(`
pools: []
policies:
  default: { limits: { cpus: 1, memory: 128MiB, disk: 64MiB, processes: 48 } }
  slow: { limits: { cpus: 0.5 } }
  roomy: { limits: { disk: 1GiB } }
  brief: { limits: { lifetime: 20s } }
`);

const patient = { timeoutMs: PATIENCE_MS };
let sandbox: Sandbox;
let neighbour: Sandbox;
let neighboursPid: number;

beforeAll(async () => {
  [sandbox, neighbour] = await Promise.all([create(), create()]);
  neighboursPid = (await neighbour.commands.run('sleep 3600', { background: true, timeoutMs: 0 })).pid;
});

async function expectNeighbourUnharmed(): Promise<void> {
  expect(await stdoutOf(neighbour, `head -c 1M /dev/zero >file && kill -0 ${neighboursPid} && echo fine`)).toBe('fine');
}
afterEach(expectNeighbourUnharmed);

test('a memory hog is killed, the limit is named, and the sandbox lives on', async () => {
  const { error } = await attempt(sandbox, 'dd if=/dev/zero of=/dev/null bs=300M count=1', patient);
  expect(error).toBe("signal: killed (the sandbox's memory limit of 128MiB was reached)");
  expect(await stdoutOf(sandbox, 'echo alive')).toBe('alive');
});

test('the process limit holds, and is named', async () => {
  const forks = `perl -e 'for (1..100) { (fork // exit 1) or do { sleep 1 while getppid > 1; exit } }'`;
  const { error } = await attempt(sandbox, forks, patient);
  expect(error).toBe("exit status 1 (the sandbox's limit of 48 processes was reached)");
});

test('a fork bomb stays in its sandbox, which answers again once it is killed', async () => {
  const refusals = () => sandbox.files.read('/sys/fs/cgroup/pids.events');
  const processes = () => stdoutOf(sandbox, 'ps -eo comm=').catch(String);
  await expect.poll(processes, PATIENTLY).toBe('stockade-agent\nps');
  const before = await refusals();
  const bomb = await sandbox.commands.run(`perl -e 'fork while 1'`, { background: true, timeoutMs: 0 });
  await expect.poll(refusals, PATIENTLY).not.toBe(before);
  await expectNeighbourUnharmed();
  expect(await bomb.kill()).toBe(true);
  await expect.poll(processes, PATIENTLY).toBe('stockade-agent\nps');
});

test('a full disk is named, and can be emptied', async () => {
  const { error } = await attempt(sandbox, 'head -c 100M /dev/zero >big', patient);
  expect(error).toBe("exit status 1 (the sandbox's disk limit of 64MiB was reached)");
  await expectNeighbourUnharmed();
  expect(await stdoutOf(sandbox, 'rm big; head -c 10M /dev/zero >again && echo room')).toBe('room');
});

test('files that are larger than the memory limit are no strain on it', async () => {
  const roomy = await create('roomy');
  expect(await stdoutOf(roomy, 'head -c 200M /dev/zero >big && sync big && stat -c %s big')).toBe(`${200 * 2 ** 20}`);
});

test('a busy sandbox is throttled to its processors', async () => {
  const slow = await create('slow');
  const throttles = async () =>
    Number(/nr_throttled (\d+)/.exec(await slow.files.read('/sys/fs/cgroup/cpu.stat'))?.[1]);
  expect(await slow.files.read('/sys/fs/cgroup/cpu.max')).toBe('50000 100000\n');
  const before = await throttles();
  await slow.commands.run('while :; do :; done', { background: true, timeoutMs: 0 });
  await expect.poll(throttles, PATIENTLY).toBeGreaterThan(before + 10);
  await expectNeighbourUnharmed();
  await slow.kill();
});

test('a sandbox ends with its lifetime, which cannot be stretched, and its command is told why', async () => {
  const brief = await create('brief', { timeoutMs: 20_000 });
  await expect(brief.setTimeout(60_000)).rejects.toThrow(/lifetime/);
  await expect(brief.commands.run('sleep 3600', { timeoutMs: 0 })).rejects.toThrow('the limit on its lifetime');
  expect(await brief.isRunning()).toBe(false);
});
