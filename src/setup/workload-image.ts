import * as fs from 'node:fs';
import { shellQuoted } from '../core/shell-words.ts';
import { DebianPackages } from './debian-packages.ts';
import { CONTAINED, hostCommand } from './host-command.ts';
import { installPackages, TO_FETCH_PACKAGES } from './host-packages.ts';
import { LIST_OVERLAY, mergeOverlay, OPEN_OVERLAY } from './overlay-merge.ts';
import type { Progress } from './progress.ts';
import type { ImageRecipe } from './recipes/recipe.ts';
import { LEFT_OUT } from './workload-recipes.ts';

const STAGE = '/run/stockade-build';

/** Outside the new root. Only the packages and the recipe are shown to it, and none of the mirror's settings. */
const ENTER = `cd "$1"; lower=$2
${OPEN_OVERLAY}
mount -t proc proc merged/proc
mount -t tmpfs tmpfs merged/run
mkdir merged${STAGE}
mount --bind stage merged${STAGE}
chroot merged env -i PATH=/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive sh -e ${STAGE}/install
umount --recursive merged/proc merged/run
${LIST_OVERLAY}`;

function installScript({ files, script }: ImageRecipe): string {
  const options = ['Dpkg::Use-Pty=0', ...['--force-confold', ...LEFT_OUT].map((rule) => `Dpkg::Options::=${rule}`)];
  return [
    // Or a package would start its daemon.
    "printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d",
    'chmod +x /usr/sbin/policy-rc.d',
    `apt-get install --yes --no-install-recommends ${options.map((option) => `-o ${shellQuoted(option)}`).join(' ')} \\`,
    `  $(find ${STAGE} -name '*.deb')`,
    'rm -f /usr/sbin/policy-rc.d /usr/lib/python3*/EXTERNALLY-MANAGED /var/cache/apt/*.bin /var/cache/debconf/*-old',
    ...Object.entries(files).map(
      ([path, text], index) =>
        `install -D -m ${text.startsWith('#!') ? 755 : 644} ${STAGE}/${index} ${shellQuoted(path)}`,
    ),
    `sh -ec ${shellQuoted(script)}`,
    // As in `base`, the user can install with pip and npm.
    'find /usr/local -type d ! -perm 0777 -exec chmod 0777 {} +',
    '',
  ].join('\n');
}

/** Makes `rootfs` of the tree `parent` and the mirror's packages of today. `work` is private, and for the caller to remove. */
export async function buildWorkloadImage(
  recipe: ImageRecipe,
  { parent, work, rootfs }: Record<'parent' | 'work' | 'rootfs', string>,
  progress: Pick<Progress, 'update'>,
): Promise<void> {
  progress.update(0, 'Fetching the package lists');
  await installPackages(TO_FETCH_PACKAGES);
  const mirror = await DebianPackages.fetchLists(`${work}/apt`);
  const selection = { packages: recipe.packages, without: [], over: `${parent}/var/lib/dpkg/status` };
  const count = Object.keys(await mirror.versions(selection)).length;
  progress.update(0, 'Fetching the packages');
  // Each is fetched, unpacked and set up.
  const expected = 3 * count + 1;
  let steps = 0;
  const step = (detail: string): void => progress.update(Math.min(++steps / expected, 0.99), detail);
  const debs = await mirror.download(selection, (name) => step(`Fetching ${name}`));

  fs.mkdirSync(`${work}/stage`);
  for (const [index, deb] of debs.entries()) fs.renameSync(deb, `${work}/stage/${index}.deb`);
  for (const [index, text] of Object.values(recipe.files).entries()) fs.writeFileSync(`${work}/stage/${index}`, text);
  fs.writeFileSync(`${work}/stage/install`, installScript(recipe));
  await hostCommand([...CONTAINED, '--net', '--ipc', '--uts', 'sh', '-ec', ENTER, 'sh', work, parent], {
    name: 'Installing the packages',
    onLine(line) {
      const detail = /^(?:Unpacking|Setting up) [^\s:]+/.exec(line)?.[0];
      if (detail) step(detail);
    },
  });
  progress.update(0.99, 'Saving the image');
  await mergeOverlay(work, parent, rootfs);
}
