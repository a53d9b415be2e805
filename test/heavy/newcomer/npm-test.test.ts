import { expect, test } from 'vitest';
import { asUser, filesOfOthers } from './machine.ts';

test("npm test passes for the user, and leaves nothing of root's in their home", async () => {
  const { status, stdout, stderr } = await asUser('npm test -- test/smoke.test.ts');
  expect(status, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/Tests .*1 passed/);
  expect(await filesOfOthers()).toBe('');
});
