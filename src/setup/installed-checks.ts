import { spawnSync } from 'node:child_process';
import { DEFAULT_DISK_RESERVE_BYTES } from '../config/config.ts';
import { formatBytes } from '../core/units.ts';
import { WORKLOAD_TEMPLATES, type WorkloadTemplate } from '../core/workload-templates.ts';
import { ownProgressOf } from './build-progress.ts';
import { buildsOf, builtImages, builtWorkload, imageBuilds } from './current-images.ts';
import { type Check, libFilesystem } from './host-checks.ts';
import { SYSTEM_PATH } from './host-command.ts';
import { missingPackages, TO_RUN } from './host-packages.ts';
import { PREFIXES } from './workload-recipes.ts';

export const DAY_MS = 86_400_000;
export const ADVISE_AFTER_DAYS = 30;

/** Old images still run sandboxes, so their age is no failure. */
function describeAge(builtAtMs: number, older: number): string {
  const days = Math.floor((Date.now() - builtAtMs) / DAY_MS);
  return [
    `${days < 1 ? 'less than a day' : days === 1 ? 'a day' : `${days} days`} old`,
    ...(older > 0 ? [`${older} superseded, kept until unused`] : []),
    ...(days >= ADVISE_AFTER_DAYS ? ['for current patches, run: stockade setup --refresh'] : []),
  ].join('; ');
}

function imagesCheck(): Omit<Check, 'fix'> {
  const current = builtImages();
  if (!current) return { id: 'images', ok: false, found: 'not built' };
  const older = imageBuilds().length - Object.keys(current.images).length;
  return { id: 'images', ok: true, found: `base and minimal, ${describeAge(current.builtAtMs, older)}` };
}

function describeWorkload(template: WorkloadTemplate): string {
  const [built, progress] = [builtWorkload(template), ownProgressOf(template)];
  if (built) return describeAge(built.builtAtMs, buildsOf(PREFIXES[template]).length - 1);
  return progress ? `being built, ${progress.percent}% done` : `built on first use, or by: stockade setup ${template}`;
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
    ...WORKLOAD_TEMPLATES.map((name) => ({ id: `image:${name}`, ok: true, found: describeWorkload(name), fix })),
    {
      id: 'disk',
      ok: bavail * bsize > DEFAULT_DISK_RESERVE_BYTES,
      found: `${formatBytes(bavail * bsize)} free`,
      fix: 'Free some space.',
    },
  ];
}
