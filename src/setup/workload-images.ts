import * as fs from 'node:fs';
import { hostPaths } from '../core/host-paths.ts';
import type { WorkloadTemplate } from '../core/workload-templates.ts';
import { builtWorkload, imagePath, newImageName, requireImages, workloadFile } from './current-images.ts';
import { hostCommand } from './host-command.ts';
import { buildLock, buildPath, discard } from './old-images.ts';
import { showProgress } from './progress.ts';
import { inTurn } from './turns.ts';
import { buildWorkloadImage } from './workload-image.ts';
import { prefixOf, RECIPES } from './workload-recipes.ts';

async function build(template: WorkloadTemplate, parent: string): Promise<void> {
  const prefix = prefixOf(template);
  const [work, image, builtAtMs] = [buildPath(prefix), newImageName(prefix), Date.now()];
  const progress = showProgress(`building the ${template} image, which takes a minute or two`);
  try {
    discard(work);
    for (const dir of [work, `${work}/image`]) fs.mkdirSync(dir, { mode: 0o700 });
    const paths = { parent: `${imagePath(parent)}/rootfs`, work, rootfs: `${work}/image/rootfs` };
    await buildWorkloadImage(RECIPES[template], paths, progress);
    fs.writeFileSync(`${work}/current.json`, `${JSON.stringify({ image, builtAtMs })}\n`);
    await hostCommand(['sync', '--file-system', work]);
    fs.renameSync(`${work}/image`, imagePath(image));
    fs.renameSync(`${work}/current.json`, workloadFile(template));
    await hostCommand(['sync', hostPaths.images]);
    progress.update(1, 'Done');
  } finally {
    progress.end();
    discard(work);
  }
}

async function ensure(template: WorkloadTemplate): Promise<string> {
  if (!builtWorkload(template)) {
    const { from } = RECIPES[template];
    const parent = from === 'base' ? requireImages().images.base : await ensure(from);
    await inTurn(buildLock(prefixOf(template)), async () => builtWorkload(template) || build(template, parent));
  }
  return builtWorkload(template)?.image as string;
}

/** As root: builds those that are missing. */
export async function ensureWorkloads(templates: WorkloadTemplate[]): Promise<void> {
  for (const template of templates) await ensure(template);
}
