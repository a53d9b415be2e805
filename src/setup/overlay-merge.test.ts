import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, statSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { LIST_OVERLAY, mergeOverlay, OPEN_OVERLAY } from './overlay-merge.ts';

const sh = (script, cwd, ...through) =>
  execFileSync('env', [...through, 'sh', '-ec', script], { cwd, encoding: 'utf8' });

test.each([
  ['linked', '/var/tmp', 2],
  ['copied from another filesystem', '/dev/shm', 1],
])('what an overlay left unchanged is %s, with its owner and mode', async (_, parent, links) => {
  const [lower, work] = [parent, '/var/tmp'].map((dir) => mkdtempSync(`${dir}/stockade-test-`));
  onTestFinished(() => {
    for (const dir of [lower, work]) rmSync(dir, { recursive: true });
  });
  sh('mkdir d; touch d/-é gone; chown 7:8 d/-é; chmod 4750 d/-é; ln -s nowhere d/link', lower);
  sh(`lower=${lower}\n${OPEN_OVERLAY}\nrm merged/gone; touch merged/new\n${LIST_OVERLAY}`, work, 'unshare', '--mount');
  await mergeOverlay(work, lower, `${work}/into`);
  expect(sh(`find . ! -type d -printf '%P %U:%G %m %l\n' | LC_ALL=C sort`, `${work}/into`)).toBe(
    'd/-é 7:8 4750 \nd/link 0:0 777 nowhere\nnew 0:0 644 \n',
  );
  expect(statSync(`${work}/into/d/-é`).nlink).toBe(links);
});
