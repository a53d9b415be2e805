import { spawnSync } from 'node:child_process';
import { DEFAULT_DISK_RESERVE_BYTES } from '../config/config.ts';
import { formatBytes } from '../core/units.ts';
import { hasBaseImage } from './base-image.ts';
import { type Check, libFilesystem } from './host-checks.ts';
import { SYSTEM_PATH } from './host-command.ts';
import { missingPackages, TO_RUN } from './host-packages.ts';

/** What set-up provides, and the room that it needs. */
export function checkInstalled(): Check[] {
  const fix = 'Run: stockade setup';
  const missing = missingPackages(TO_RUN);
  const runc = spawnSync('runc', ['--version'], { encoding: 'utf8', env: { PATH: SYSTEM_PATH } }).stdout?.split(
    '\n',
  )[0];
  const { bavail, bsize } = libFilesystem();
  return [
    {
      id: 'packages',
      ok: missing.length === 0,
      found: missing.length === 0 ? `${runc}` : `${missing.join(', ')} missing`,
      fix,
    },
    { id: 'base image', ok: hasBaseImage(), found: hasBaseImage() ? 'built' : 'not built', fix },
    {
      id: 'disk',
      ok: bavail * bsize > DEFAULT_DISK_RESERVE_BYTES,
      found: `${formatBytes(bavail * bsize)} free`,
      fix: 'Free some space.',
    },
  ];
}
