import { spawnSync } from 'node:child_process';
import { closeSync, existsSync, mkdirSync } from 'node:fs';
import { lock } from '../core/file-lock.ffi.ts';
import { hostPaths } from '../core/host-paths.ts';
import { buildBaseImage, hasBaseImage } from './base-image.ts';
import { checkHost, requireAll } from './host-checks.ts';
import { installPackages, TO_RUN } from './host-packages.ts';
import { installProgram } from './program-bundle.ts';
import { say } from './progress.ts';

/** As root: makes whatever is missing, then runs `then` with the installed program's path, under the same lock. */
export async function prepareHost<T>(dist: string, then: (programDir: string) => Promise<T>): Promise<T> {
  // The kernel loads overlayfs on first use, but the loop driver only through this node. A failure is reported below.
  if (!existsSync('/dev/loop-control')) spawnSync('modprobe', ['loop']);
  requireAll(checkHost());
  for (const dir of [hostPaths.run, hostPaths.images, hostPaths.runtimes, hostPaths.programs]) {
    mkdirSync(dir, { recursive: true });
  }
  const notice = setTimeout(() => say('waiting for another set-up on this host to finish'), 3000);
  const held = await lock(hostPaths.setupLock);
  clearTimeout(notice);
  try {
    await installPackages(TO_RUN);
    const programDir = await installProgram(dist);
    if (!hasBaseImage()) await buildBaseImage();
    return await then(programDir);
  } finally {
    closeSync(held);
  }
}
