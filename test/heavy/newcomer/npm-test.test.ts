import { beforeAll, expect, test } from 'vitest';
import { hostPaths } from '../../../src/core/host-paths.ts';
import { findRuntime, runtimeRecordPath } from '../../../src/core/tier-runtimes.ts';
import { hostCommand } from '../../../src/setup/host-command.ts';
import { asRoot, asUser, filesOfOthers, machine } from './machine.ts';

// The host's own "npm test" has set the tiers up from nothing, so they are not fetched a second time.
beforeAll(async () => {
  await asRoot(`mkdir -p ${hostPaths.tiers}`);
  for (const tier of ['gvisor', 'microvm'] as const) {
    const runtime = findRuntime(tier);
    const inMachine = `/proc/${machine.pid}/root${hostPaths.tiers}`;
    if (runtime) await hostCommand(['cp', '-a', runtime.root, runtimeRecordPath(tier), inMachine]);
  }
});

test("npm test passes for the user, and leaves nothing of root's in their home", async () => {
  const { status, stdout, stderr } = await asUser('npm test -- test/smoke.test.ts');
  expect(status, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/Tests .*1 passed/);
  expect(await filesOfOthers()).toBe('');
});
