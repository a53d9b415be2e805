import type { Sandbox } from 'e2b';
import { beforeAll, describe, expect, test } from 'vitest';
import { hostPaths } from '../../../src/core/host-paths.ts';
import { attempt } from '../../support/server.ts';
import { FORK_UNTIL_REFUSED } from '../../support/tiers.ts';
import { asRoot, PATIENCE_MS, PATIENTLY } from './guest.ts';
import { SPARE_TIERS, USER } from './guest-recipe.ts';
import { api, create, stdoutOf, useService } from './service.ts';

beforeAll(() => asRoot(`cp -rT ${USER.home}/${SPARE_TIERS} ${hostPaths.tiers}`));
useService(`
pools: []
policies:
  default: { limits: { cpus: 0.9, memory: 128MiB, disk: 16MiB, processes: 16 } }
  gvisor: { tier: gvisor }
`);

const patient = { timeoutMs: PATIENCE_MS };

/** Of the only sandbox. */
const inGroup = (file: string) => asRoot(`cat /sys/fs/cgroup/stockade/*/*/${file}`);
const counter = async (file: string, name: string) =>
  Number(new RegExp(`^${name} (\\d+)$`, 'm').exec(await inGroup(file))?.[1]);

async function expectToFreeze(sandbox: Sandbox): Promise<void> {
  const turn = async (how: string) => (await api('POST', `/stockade/v1/sandboxes/${sandbox.sandboxId}/${how}`)).status;
  const spinner = await sandbox.commands.run('while :; do :; done', { background: true, timeoutMs: 0 });
  expect(await turn('freeze')).toBe(204);
  await expect.poll(() => inGroup('cgroup.events'), PATIENTLY).toContain('frozen 1');
  const used = await counter('cpu.stat', 'usage_usec');
  expect(await counter('cpu.stat', 'usage_usec')).toBe(used);
  expect(await turn('thaw')).toBe(204);
  await expect.poll(() => counter('cpu.stat', 'usage_usec'), PATIENTLY).toBeGreaterThan(used + 100_000);
  expect(await sandbox.commands.kill(spinner.pid)).toBe(true);
}

test('a container stands still while it is frozen, and goes on', async () => {
  const sandbox = await create();
  await expectToFreeze(sandbox);
  await sandbox.kill();
  await expect.poll(() => asRoot('find /sys/fs/cgroup/stockade -mindepth 2 -type d'), PATIENTLY).toBe('');
});

describe('under gVisor', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await create('gvisor');
  });

  test('a sandbox stands still while it is frozen, and goes on', () => expectToFreeze(sandbox));

  test('the processors are limited', async () => {
    expect(await inGroup('cpu.max')).toBe('90000 100000');
    const before = await counter('cpu.stat', 'nr_throttled');
    const spinner = await sandbox.commands.run('while :; do :; done', { background: true, timeoutMs: 0 });
    await expect.poll(() => counter('cpu.stat', 'nr_throttled'), PATIENTLY).toBeGreaterThan(before + 2);
    await spinner.kill();
  });

  test('a full disk is named', async () => {
    const { error } = await attempt(sandbox, 'dd if=/dev/zero of=big bs=1M count=32', patient);
    expect(error).toBe("exit status 1 (the sandbox's disk limit of 16MiB was reached)");
    await sandbox.files.remove('big');
  });

  test('the process limit holds', async () => {
    const { exitCode, stdout } = await attempt(sandbox, FORK_UNTIL_REFUSED, patient);
    expect(exitCode).toBe(1);
    expect(Number(stdout)).toBeGreaterThan(1);
    expect(Number(stdout)).toBeLessThanOrEqual(16);
    await expect.poll(() => stdoutOf(sandbox, 'echo alive').catch(String), PATIENTLY).toBe('alive');
  });

  test('the memory limit ends the sandbox, and its log says so', async () => {
    await expect(sandbox.commands.run('dd if=/dev/zero of=/dev/null bs=1G count=1', patient)).rejects.toThrow();
    const log = async () => (await api('GET', `/v2/sandboxes/${sandbox.sandboxId}/logs`)).text();
    await expect.poll(log, PATIENTLY).toMatch(/ended because.*memory limit/);
    expect(await sandbox.isRunning()).toBe(false);
  });
});
