import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';

/** Only where packages install, so that client, daemon and runtime belong together. */
export const PACKAGE_PATH = '/usr/sbin:/usr/bin:/sbin:/bin';

export function installDocker(): void {
  const isPresent = (name: string): boolean => PACKAGE_PATH.split(':').some((dir) => existsSync(`${dir}/${name}`));
  if (['dockerd', 'docker'].every(isPresent)) return;
  const command = [`${import.meta.dirname}/../../scripts/install-quietly`, 'docker.io'];
  execFileSync(process.getuid?.() === 0 ? 'env' : 'sudo', command, { stdio: ['ignore', 2, 2] });
}
