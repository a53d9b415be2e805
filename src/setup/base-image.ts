import * as fs from 'node:fs';
import { type Mirrors, sourcesList } from '../config/registries/apt-settings.ts';
import { BASE_RECIPE } from './base-recipe.ts';
import { findMirrors, hostAptSettings } from './debian-mirror.ts';
import { MIRROR_HINT } from './debian-packages.ts';
import { CONTAINED, hostCommand, withoutCredentials } from './host-command.ts';
import { DEBIAN_KEYRING, installPackages, TO_BUILD_IMAGES } from './host-packages.ts';
import { showProgress } from './progress.ts';

/** Each package is fetched, unpacked and set up. The count only paces the progress bar. */
const EXPECTED_STEPS = 3 * 590;

async function bootstrap(work: string, rootfs: string, mirrors: Mirrors): Promise<void> {
  // These may hold passwords, so they go in files under a private directory, and not on a command line.
  fs.writeFileSync(`${work}/apt.conf`, await hostAptSettings());
  fs.writeFileSync(`${work}/sources.list`, sourcesList(mirrors));
  const options = [
    ...['--mode=root', '--variant=minbase', '--format=directory', '--verbose', `--keyring=${DEBIAN_KEYRING}`],
    `--aptopt=${work}/apt.conf`,
    `--include=${BASE_RECIPE.packages.join(',')}`,
    ...BASE_RECIPE.dpkgOptions.map((option) => `--dpkgopt=${option}`),
  ];
  const operands = [BASE_RECIPE.suite, rootfs, ...(mirrors.main ? [`${work}/sources.list`] : [])];
  const progress = showProgress('building the base image (Debian 13), which takes a few minutes');
  let steps = 0;
  try {
    await hostCommand([...CONTAINED, 'mmdebstrap', ...options, ...operands], {
      hint: MIRROR_HINT,
      onLine(line) {
        const [, fetched, step] =
          /^(?:Get:\d+ \S+ \S+ \S+ ([a-z]\S+)|((?:Unpacking|Setting up) [^\s:]+))/.exec(line) ?? [];
        if (fetched ?? step) progress.update(Math.min(++steps / EXPECTED_STEPS, 0.99), step ?? `Fetching ${fetched}`);
      },
    });
    progress.update(1, 'Done');
  } finally {
    progress.end();
  }
}

async function customise(rootfs: string): Promise<void> {
  await hostCommand(['chroot', rootfs, 'env', '-i', 'PATH=/usr/sbin:/usr/bin', 'sh', '-ec', BASE_RECIPE.script]);
  for (const [path, text] of Object.entries(BASE_RECIPE.files)) fs.writeFileSync(rootfs + path, text);
  fs.chmodSync(`${rootfs}/etc/sudoers.d/user`, 0o440);
  for (const name of fs.readdirSync(`${rootfs}/etc/apt`, { recursive: true, encoding: 'utf8' })) {
    const path = `${rootfs}/etc/apt/${name}`;
    if (/\.(list|sources)$/.test(name)) fs.writeFileSync(path, withoutCredentials(fs.readFileSync(path, 'utf8')));
  }
}

/** Makes `rootfs` in the private directory `work`, from the mirror's packages of today. */
export async function buildBaseImage(work: string): Promise<void> {
  await installPackages(TO_BUILD_IMAGES);
  await bootstrap(work, `${work}/rootfs`, await findMirrors());
  await customise(`${work}/rootfs`);
  for (const name of ['apt.conf', 'sources.list']) fs.rmSync(`${work}/${name}`);
}
