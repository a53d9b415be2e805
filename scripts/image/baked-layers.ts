import * as fs from 'node:fs';
import { basename } from 'node:path';
import { findRuntime, type InstalledRuntime, runtimeRecordPath } from '../../src/core/tier-runtimes.ts';
import type { KernelTier } from '../../src/core/tiers.ts';
import type { WorkloadTemplate } from '../../src/core/workload-templates.ts';
import {
  builtWorkload,
  CURRENT_FILE,
  imagePath,
  requireImages,
  type WorkloadImage,
  workloadFile,
} from '../../src/setup/current-images.ts';
import { CONTAINED, hostCommand } from '../../src/setup/host-command.ts';
import type { LayerRecipe } from './layer-cache.ts';

/** deploy/entrypoint mounts what is here. */
const BAKED = '/opt/stockade/baked';

/** Trees that share files by hard links go on doing so, but each name of a symbolic link takes an inode. */
const MAKE_FILESYSTEM = `stage=$1 file=$2; shift 2
for tree; do mkdir "$stage/\${tree##*/}" && mount --bind -o ro "$tree" "$stage/\${tree##*/}"; done
inodes=$(($(du -s --inodes "$stage" | cut -f1) + $(find "$stage" -type l | wc -l)))
kib=$(du -sk "$stage" | cut -f1)
mkfs.ext4 -q -b 4096 -m 0 -O ^has_journal,^resize_inode -N $((inodes + 1024)) -d "$stage" "$file" $((kib * 102 / 100 + inodes / 4 + 16384))k`;

/**
 * A container's own files are on an overlay, whose ids cannot be mapped for a sandbox. So the trees travel as an ext4
 * filesystem, which a pod mounts as it is. `records` name them, and `folder` is their place under /var/lib/stockade.
 */
function bakedLayer(name: string, folder: string, trees: string[], records: string[]): LayerRecipe {
  return {
    name,
    inputs: [MAKE_FILESYSTEM, trees],
    async fill(root, work) {
      const [stage, dir] = [`${work}/stage`, `${root}${BAKED}/${folder}`];
      for (const path of [stage, dir]) fs.mkdirSync(path, { recursive: true });
      for (const path of records) fs.copyFileSync(path, `${stage}/${basename(path)}`);
      const script = ['sh', '-ec', MAKE_FILESYSTEM, 'sh', stage, `${dir}/${name}.ext4`, ...trees];
      await hostCommand([...CONTAINED, ...script], { name: 'mkfs.ext4' });
    },
  };
}

export function imagesLayer(large: WorkloadTemplate[]): LayerRecipe {
  const names = [
    ...Object.values(requireImages().images),
    ...large.map((template) => (builtWorkload(template) as WorkloadImage).image),
  ];
  const records = [CURRENT_FILE, CURRENT_FILE.replace(/json$/, 'sizes'), ...large.map(workloadFile)];
  return bakedLayer('images', 'images', names.map(imagePath), records.filter(fs.existsSync));
}

export function tierLayer(tier: KernelTier): LayerRecipe {
  return bakedLayer(tier, 'tiers', [(findRuntime(tier) as InstalledRuntime).root], [runtimeRecordPath(tier)]);
}
