import * as fs from 'node:fs';
import { type Mirrors, sourcesList } from '../config/registries/apt-settings.ts';
import { hostPaths } from '../core/host-paths.ts';
import { BASE_IMAGE, BASE_RECIPE } from './base-recipe.ts';
import { findMirrors, hostAptSettings } from './debian-mirror.ts';
import { hostCommand, withoutCredentials } from './host-command.ts';
import { DEBIAN_KEYRING, installPackages, TO_BUILD_IMAGES } from './host-packages.ts';
import { showProgress } from './progress.ts';

const IMAGE_DIR = `${hostPaths.images}/${BASE_IMAGE}`;

/** Each package is fetched, unpacked and set up. The count only paces the progress bar. */
const EXPECTED_STEPS = 3 * 590;

export function hasBaseImage(): boolean {
  return fs.existsSync(IMAGE_DIR);
}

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
  const progress = showProgress('building the base image (Debian 13). This happens once, and takes a few minutes');
  let steps = 0;
  try {
    // In namespaces of their own, its mounts and processes end with it, however it ends.
    await hostCommand(
      ['unshare', '--mount', '--pid', '--kill-child', '--mount-proc', 'mmdebstrap', ...options, ...operands],
      {
        hint: 'Check that this host can reach its Debian mirror, or name one in STOCKADE_DEBIAN_MIRROR.',
        onLine(line) {
          const [, fetched, step] =
            /^(?:Get:\d+ \S+ \S+ \S+ ([a-z]\S+)|((?:Unpacking|Setting up) [^\s:]+))/.exec(line) ?? [];
          if (fetched ?? step) progress.update(Math.min(++steps / EXPECTED_STEPS, 0.99), step ?? `Fetching ${fetched}`);
        },
      },
    );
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

/** The caller holds the set-up lock. The image appears under its name only when it is whole and on disk. */
export async function buildBaseImage(): Promise<void> {
  await installPackages(TO_BUILD_IMAGES);
  const work = `${hostPaths.images}/.building`;
  fs.rmSync(work, { recursive: true, force: true });
  // The image holds setuid programs, which no user of the host may reach.
  fs.mkdirSync(work, { mode: 0o700 });
  try {
    await bootstrap(work, `${work}/rootfs`, await findMirrors());
    await customise(`${work}/rootfs`);
    for (const name of ['apt.conf', 'sources.list']) fs.rmSync(`${work}/${name}`);
    await hostCommand(['sync', '--file-system', work]);
    fs.renameSync(work, IMAGE_DIR);
  } finally {
    fs.rmSync(work, { recursive: true, force: true });
  }
}
