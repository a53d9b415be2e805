import * as fs from 'node:fs';
import { dirname, resolve } from 'node:path';
import { SUITE, sourcesList } from '../../src/config/registries/apt-settings.ts';
import { sha256 } from '../../src/core/ids.ts';
import { BASE_RECIPE } from '../../src/setup/base-recipe.ts';
import { requireImages } from '../../src/setup/current-images.ts';
import { findMirrors, hostAptSettings } from '../../src/setup/debian-mirror.ts';
import { MIRROR_HINT } from '../../src/setup/debian-packages.ts';
import { CONTAINED, hostCommand } from '../../src/setup/host-command.ts';
import { DEBIAN_KEYRING, installPackages, TO_BUILD_IMAGES } from '../../src/setup/host-packages.ts';
import { say } from '../../src/setup/progress.ts';
import type { LayerRecipe } from './layer-cache.ts';

export const CHECKOUT = resolve(import.meta.dirname, '../..');

/** Nothing of the host that built it may stay: its mirror and proxy may have passwords. */
const FORGET_HOST = `
  rm -f /etc/apt/apt.conf.d/99mmdebstrap /etc/apt/sources.list /etc/apt/sources.list.d/* /etc/resolv.conf /etc/hostname
  find /dev -mindepth 1 -delete`;

/** Debian, as deploy/Dockerfile prepares it. It is fetched anew whenever the base image has been. */
export function systemLayer(): LayerRecipe {
  const read = (name: string): string => fs.readFileSync(`${CHECKOUT}/deploy/system/${name}`, 'utf8');
  // Node needs the last.
  const packages = [...read('packages').trim().split('\n'), 'libatomic1'];
  const script = read('prepare.sh') + FORGET_HOST;
  return {
    name: 'system',
    inputs: [packages, script, requireImages().images.base],
    async fill(root, work) {
      say("fetching the image's own system (Debian 13)");
      await installPackages(TO_BUILD_IMAGES);
      const mirrors = await findMirrors();
      fs.writeFileSync(`${work}/apt.conf`, await hostAptSettings());
      fs.writeFileSync(`${work}/sources.list`, sourcesList(mirrors));
      const options = [
        ...['--mode=root', '--variant=minbase', `--keyring=${DEBIAN_KEYRING}`, `--aptopt=${work}/apt.conf`],
        ...[`--include=${packages}`, ...BASE_RECIPE.dpkgOptions.map((option) => `--dpkgopt=${option}`)],
      ];
      const operands = [SUITE, root, ...(mirrors.main ? [`${work}/sources.list`] : [])];
      await hostCommand([...CONTAINED, 'mmdebstrap', ...options, ...operands], {
        name: 'mmdebstrap',
        hint: MIRROR_HINT,
      });
      await hostCommand(['chroot', root, 'env', '-i', 'PATH=/usr/sbin:/usr/bin', 'sh', '-ec', script]);
    },
  };
}

/** `files` has each source by its place in the image. They become root's, whoever owns them here. */
function filesLayer(name: string, files: Record<string, string>): LayerRecipe {
  const contents = Object.entries(files).map(([to, from]) => ({ to, bytes: fs.readFileSync(from) }));
  return {
    name,
    inputs: contents.map(({ to, bytes }) => [to, sha256(bytes)]),
    fill(root) {
      for (const { to, bytes } of contents) {
        fs.mkdirSync(dirname(root + to), { recursive: true });
        fs.writeFileSync(root + to, bytes, { mode: 0o755 });
      }
    },
  };
}

/** This very Node, since the build's addon fits no other. */
export const nodeLayer = (): LayerRecipe => filesLayer('node', { '/usr/local/bin/node': process.execPath });

export function programLayer(): LayerRecipe {
  const built = fs.readdirSync(`${CHECKOUT}/dist`).filter((name) => !name.startsWith('.'));
  const names = ['LICENSE', 'stockade', 'scripts/find-node.sh', ...built.map((name) => `dist/${name}`)];
  return filesLayer('program', {
    ...Object.fromEntries(names.map((name) => [`/opt/stockade/${name}`, `${CHECKOUT}/${name}`])),
    '/opt/stockade/entrypoint': `${CHECKOUT}/deploy/entrypoint`,
  });
}
