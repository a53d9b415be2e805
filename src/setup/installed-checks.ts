import { spawnSync } from 'node:child_process';
import { DEFAULT_DISK_RESERVE_BYTES } from '../config/config.ts';
import { formatBytes } from '../core/units.ts';
import { builtImages, imageBuilds } from './current-images.ts';
import { type Check, libFilesystem } from './host-checks.ts';
import { SYSTEM_PATH } from './host-command.ts';
import { missingPackages, TO_RUN } from './host-packages.ts';

export const DAY_MS = 86_400_000;
export const ADVISE_AFTER_DAYS = 30;

/** Old images still run sandboxes, so their age is no failure. */
function imagesCheck(): Omit<Check, 'fix'> {
  const current = builtImages();
  if (!current) return { id: 'images', ok: false, found: 'not built' };
  const days = Math.floor((Date.now() - current.builtAtMs) / DAY_MS);
  const age = days < 1 ? 'less than a day' : days === 1 ? 'a day' : `${days} days`;
  const older = imageBuilds().length - Object.keys(current.images).length;
  const found = [
    `base and minimal, ${age} old`,
    ...(older > 0 ? [`${older} superseded, kept until unused`] : []),
    ...(days >= ADVISE_AFTER_DAYS ? ['for current patches, run: stockade setup --refresh'] : []),
  ];
  return { id: 'images', ok: true, found: found.join('; ') };
}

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
    { ...imagesCheck(), fix },
    {
      id: 'disk',
      ok: bavail * bsize > DEFAULT_DISK_RESERVE_BYTES,
      found: `${formatBytes(bavail * bsize)} free`,
      fix: 'Free some space.',
    },
  ];
}
