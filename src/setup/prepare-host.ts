import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { hostPaths } from '../core/host-paths.ts';
import { ensureImages } from './built-in-images.ts';
import { checkHost, requireAll } from './host-checks.ts';
import { installPackages, TO_RUN } from './host-packages.ts';
import { type Build, installProgram } from './program-bundle.ts';
import { inTurn } from './turns.ts';

/** As root: makes whatever is missing, then runs `then` with the installed program's path, under the same lock. */
export async function prepareHost<T>(build: Build, then: (programDir: string) => Promise<T>): Promise<T> {
  // The kernel loads overlayfs on first use, but the loop driver only through this node. A failure is reported below.
  if (!existsSync('/dev/loop-control')) spawnSync('modprobe', ['loop']);
  requireAll(checkHost());
  for (const dir of [hostPaths.run, hostPaths.images, hostPaths.runtimes, hostPaths.programs]) {
    mkdirSync(dir, { recursive: true });
  }
  return inTurn(hostPaths.setupLock, async () => {
    await installPackages(TO_RUN);
    const programDir = await installProgram(build);
    await ensureImages();
    return then(programDir);
  });
}
