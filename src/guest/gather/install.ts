import { spawnSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { StockadeError } from '../../core/errors.ts';
import { LOCAL_AUTHORITY } from '../settings.ts';
import { findPackage, installedIn } from './package-records.ts';

/** Without this, apt reads a name that it does not know as a regular expression. */
const EXACT_NAMES = ['-o', 'APT::Cmd::Pattern-Only=true'];

function aptGet(args: string[], failure: string, hint: string): void {
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  const { status } = spawnSync('apt-get', ['-q', ...args], { stdio: ['ignore', 'inherit', 'inherit'], env });
  if (status !== 0) throw new StockadeError('unavailable', failure, { hint });
}

/** Touches the network only if this system lacks one of them. */
export function installMissing(names: string[]): void {
  const installed = installedIn('');
  const missing = names.filter((name) => !findPackage(installed, name));
  if (missing.length === 0) return;
  // Packages such as Java's would copy the gate's CA from here into stores of their own.
  rmSync(LOCAL_AUTHORITY, { force: true });
  const list = missing.join(', ');
  aptGet(
    ['update', '--error-on=any'],
    `The base image lacks ${list}, and Debian's mirror cannot be reached`,
    'The policy of the build must allow preset:apt.',
  );
  aptGet(
    ['install', '-y', '--no-install-recommends', '--no-remove', ...EXACT_NAMES, ...missing],
    `Cannot install ${list}`,
    'Name Debian packages, which "apt-cache search" finds.',
  );
  aptGet(['distclean'], "Cannot remove apt's downloads", 'Check that the disk has room.');
}
