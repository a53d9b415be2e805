import { mkdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { basename, dirname, resolve } from 'node:path';
import { hostPaths } from '../../src/core/host-paths.ts';
import { BASE_IMAGE } from '../../src/setup/base-recipe.ts';
import { CURRENT_FILE, imagePath, newImageName, requireImages } from '../../src/setup/current-images.ts';
import { minimalImageOf } from '../../src/setup/minimal-recipe.ts';
import { TestWorker } from './cluster-members.ts';
import { STOCKADE } from './server.ts';

/**
 * For `addWorker`. In a mount namespace of its own, the worker has the built-in images only under the names of an older
 * build, runs an agent with other bytes, and lacks the first worker's program.
 */
export function withOtherBuild(cluster) {
  const { images, builtAtMs } = requireImages();
  const base = newImageName(BASE_IMAGE);
  const other = { base, minimal: minimalImageOf(base) };
  const dir = `${cluster.home}/${base}`;
  for (const name of Object.values(other)) mkdirSync(`${dir}/${name}`, { recursive: true });
  writeFileSync(`${dir}/${basename(CURRENT_FILE)}`, JSON.stringify({ images: other, builtAtMs: builtAtMs - 1 }));
  const mounts = Object.keys(other).map((key) => `mount -o bind,ro ${imagePath(images[key])} ${dir}/${other[key]}`);
  const agent = `${dirname(STOCKADE)}/dist/agent.cjs`;
  writeFileSync(`${dir}.cjs`, `// Another build.\n${readFileSync(agent, 'utf8')}`);
  const program = resolve(readlinkSync(`/proc/${cluster.workers[0].process.pid}/exe`), '../../..');
  mounts.push(`mount --bind ${dir}.cjs ${agent}`, `mount -t tmpfs none ${program}`);
  const script = [...mounts, `mount --rbind ${dir} ${hostPaths.images}`, 'exec "$@"'].join(' && ');
  const via = ['unshare', '--mount', '--propagation=slave', 'sh', '-c', script, 'sh'];
  return {
    run(command, ...rest) {
      return TestWorker.prototype.run.call(this, [...via, ...command], ...rest);
    },
  };
}
