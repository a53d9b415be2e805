import { readFileSync } from 'node:fs';
import { GUEST_USER, hostPaths } from '../src/core/host-paths.ts';
import { requireImages } from '../src/setup/current-images.ts';

/** Every side runs from this tree. Nothing here may write to it. */
export const ROOTFS = `${hostPaths.images}/${requireImages().images.base}/rootfs`;

/** What a command finds in a sandbox, and so is given by the baselines too. */
export const ENVIRONMENT = Object.entries({
  PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin',
  LANG: 'C.UTF-8',
  HOME: GUEST_USER.home,
  USER: GUEST_USER.name,
  LOGNAME: GUEST_USER.name,
  SHELL: '/bin/bash',
  E2B_SANDBOX: 'true',
  E2B_SANDBOX_ID: 'baseline',
  E2B_TEMPLATE_ID: 'base',
}).map(([name, value]) => `${name}=${value}`);

export interface Command {
  text: string;
  prints: string;
}

export const TRUE: Command = { text: 'true', prints: '' };

export function nodeVersionCommand(): Command {
  const packages = readFileSync(`${ROOTFS}/var/lib/dpkg/status`, 'utf8');
  const version = /^Package: nodejs\n(?:.+\n)*?Version: (\d+\.\d+\.\d+)/m.exec(packages)?.[1];
  return { text: 'node -v', prints: `v${version}\n` };
}
