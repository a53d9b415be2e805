// Run as root, before the tests lose the network: installs QEMU, and builds the guest unless it is in the cache.
import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { hostPaths } from '../../../src/core/host-paths.ts';
import { requireImages } from '../../../src/setup/current-images.ts';
import { findMirrors, hostAptSettings } from '../../../src/setup/debian-mirror.ts';
import { hostCommand } from '../../../src/setup/host-command.ts';
import { DEBIAN_KEYRING, installPackages, TO_BUILD_IMAGES } from '../../../src/setup/host-packages.ts';
import { say } from '../../../src/setup/progress.ts';
import { GUEST_CACHE, GUEST_DIR, GUEST_RECIPE } from './guest-recipe.ts';

async function mmdebstrap(work: string, suite: string, target: string, options: string[]): Promise<void> {
  const { main } = await findMirrors();
  // These may hold passwords, so they go in files and not on a command line.
  fs.writeFileSync(`${work}/apt.conf`, await hostAptSettings());
  fs.writeFileSync(`${work}/sources.list`, `deb ${main} ${suite} main\n`);
  await hostCommand([
    'unshare',
    ...['--mount', '--pid', '--kill-child', '--mount-proc', 'mmdebstrap', '--mode=root', ...options],
    ...[`--keyring=${DEBIAN_KEYRING}`, `--aptopt=${work}/apt.conf`],
    ...[suite, target, ...(main ? [`${work}/sources.list`] : [])],
  ]);
}

async function bootstrap(work: string, root: string): Promise<void> {
  const { suite, packages, dpkgOptions, files, newerRunc, script } = GUEST_RECIPE;
  for (const [path, text] of Object.entries(files)) {
    fs.mkdirSync(dirname(`${work}/files${path}`), { recursive: true });
    fs.writeFileSync(`${work}/files${path}`, text);
  }
  await mmdebstrap(work, suite, root, [
    ...['--variant=minbase', `--include=${packages.join(',')}`, `--essential-hook=cp -r ${work}/files/. "$1"`],
    ...dpkgOptions.map((option) => `--dpkgopt=${option}`),
  ]);
  await mmdebstrap(work, newerRunc.suite, root + newerRunc.root, ['--variant=extract', '--include=runc']);
  fs.rmSync(`${root}${newerRunc.root}/etc/apt`, { recursive: true });
  await hostCommand(['chroot', root, 'sh', '-ec', script]);
}

async function buildGuest(): Promise<void> {
  say(`building the guest (Debian 12) in ${GUEST_DIR}`);
  await installPackages(TO_BUILD_IMAGES);
  fs.mkdirSync(GUEST_CACHE, { recursive: true });
  const work = fs.mkdtempSync(`${GUEST_CACHE}/draft-`);
  const [root, made] = [`${work}/root`, `${work}/made`];
  try {
    await bootstrap(work, root);
    // Building the base image under emulation would take most of an hour.
    fs.mkdirSync(root + hostPaths.images, { recursive: true });
    await hostCommand(['cp', '-a', `${hostPaths.images}/${requireImages().images.base}`, root + hostPaths.images]);
    fs.mkdirSync(made, { mode: 0o700 });
    fs.copyFileSync(`${root}/vmlinuz`, `${made}/kernel`);
    fs.copyFileSync(`${root}/initrd.img`, `${made}/initrd`);
    await hostCommand(['mkfs.ext4', '-q', '-d', root, `${made}/root.ext4`, '8G']);
    if (!fs.existsSync(GUEST_DIR)) fs.renameSync(made, GUEST_DIR);
  } finally {
    await hostCommand(['rm', '-rf', '--one-file-system', work]);
  }
}

if (process.arch !== 'x64')
  throw new Error("The guest runs this host's Node and base image, so the host must be x86-64");
process.umask(0o022);
process.env.DEBIAN_FRONTEND = 'noninteractive';
await installPackages({ 'qemu-system-x86': 'qemu-system-x86_64', 'openssh-client': 'ssh' });
if (!fs.existsSync(GUEST_DIR)) await buildGuest();
