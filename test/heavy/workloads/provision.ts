// Run as root, before the tests lose the network: fetches R's packages, unless they are in the cache.
import * as fs from 'node:fs';
import { builtWorkload, imagePath } from '../../../src/setup/current-images.ts';
import { DebianPackages } from '../../../src/setup/debian-packages.ts';
import { R_PACKAGES } from './r-packages.ts';

const { image } = builtWorkload('code-interpreter-v1');
const stamp = `${R_PACKAGES}/${image}`;

if (!fs.existsSync(stamp)) {
  fs.rmSync(R_PACKAGES, { recursive: true, force: true });
  const mirror = await DebianPackages.fetchLists(`${R_PACKAGES}/apt`);
  const over = `${imagePath(image)}/rootfs/var/lib/dpkg/status`;
  const debs = await mirror.download({ packages: ['r-cran-irkernel'], without: [], over }, () => {});
  for (const [index, deb] of debs.entries()) fs.renameSync(deb, `${R_PACKAGES}/${index}.deb`);
  fs.rmSync(`${R_PACKAGES}/apt`, { recursive: true });
  fs.writeFileSync(stamp, '');
}
