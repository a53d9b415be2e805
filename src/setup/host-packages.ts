import { existsSync } from 'node:fs';
import { StockadeError } from '../core/errors.ts';
import { hostCommand, SYSTEM_PATH } from './host-command.ts';
import { say } from './progress.ts';

export const DEBIAN_KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';

/** Each Debian package, and the program, library or file that shows it is there. */
export const TO_RUN = {
  runc: 'runc',
  e2fsprogs: 'mkfs.ext4',
  'util-linux': 'setpriv',
  passwd: 'useradd',
  libnftables1: 'libnftables.so.1',
};
export const TO_FETCH_PACKAGES = { apt: 'apt-get', dpkg: 'dpkg-deb', 'debian-archive-keyring': DEBIAN_KEYRING };
export const TO_BUILD_IMAGES = { mmdebstrap: 'mmdebstrap', gpg: 'gpg', 'debian-archive-keyring': DEBIAN_KEYRING };

const LIBRARY_PATH = `/usr/lib/${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu:/usr/lib64:/usr/lib`;

function isPresent(name: string): boolean {
  if (name.startsWith('/')) return existsSync(name);
  return (name.includes('.so') ? LIBRARY_PATH : SYSTEM_PATH).split(':').some((dir) => existsSync(`${dir}/${name}`));
}

export function missingPackages(needs: Record<string, string>): string[] {
  return Object.entries(needs).flatMap(([name, proof]) => (isPresent(proof) ? [] : [name]));
}

/** One unreachable third-party source fails the whole update, and must not stop us. What matters fails later. */
export async function updatePackageLists(): Promise<void> {
  await hostCommand(['apt-get', 'update']).catch(() => say('some package sources could not be updated'));
}

export async function installPackages(needs: Record<string, string>): Promise<void> {
  const missing = missingPackages(needs);
  if (missing.length === 0) return;
  if (!isPresent('apt-get')) {
    throw new StockadeError('unsupported', `This host lacks ${missing.join(', ')}, and has no apt`, {
      hint: 'Install them with its package manager, then try again.',
    });
  }
  say(`installing ${missing.join(', ')}`);
  await updatePackageLists();
  // A new machine often holds the lock for its own first upgrade.
  const install = ['install', '-y', '--no-install-recommends', '-o', 'DPkg::Lock::Timeout=300'];
  await hostCommand(['apt-get', ...install, ...missing], { hint: 'Repair apt on this host, then try again.' });
}
