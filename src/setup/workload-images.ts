import * as fs from 'node:fs';
import { lock } from '../core/file-lock.ffi.ts';
import { hostPaths } from '../core/host-paths.ts';
import { WORKLOAD_TEMPLATES, type WorkloadTemplate } from '../core/workload-templates.ts';
import { buildFailure } from './build-failure.ts';
import { ownProgressOf, postProgress } from './build-progress.ts';
import {
  builtWorkload,
  imagePath,
  newImageName,
  requireImages,
  type WorkloadImage,
  workloadFile,
} from './current-images.ts';
import { hostCommand } from './host-command.ts';
import { measure } from './image-sizes.ts';
import { buildLock, buildPath, discard } from './old-images.ts';
import { showProgress } from './progress.ts';
import { buildWorkloadImage } from './workload-image.ts';
import { lineOf, PREFIXES, RECIPES } from './workload-recipes.ts';

export interface WorkloadsWanted {
  install: WorkloadTemplate[];
  /** Built anew, if they have been built. */
  refresh: WorkloadTemplate[];
}

const REDRAW_MS = 200;

function parentOf(template: WorkloadTemplate): string {
  const { from } = RECIPES[template];
  return from === 'base' ? requireImages().images.base : (builtWorkload(from) as WorkloadImage).image;
}

/** Until the last rename, nothing has changed. The caller holds the build's lock. */
async function build(template: WorkloadTemplate): Promise<void> {
  const [work, image, builtAtMs] = [buildPath(PREFIXES[template]), newImageName(PREFIXES[template]), Date.now()];
  const progress = postProgress(template);
  try {
    discard(work);
    for (const dir of [work, `${work}/image`]) fs.mkdirSync(dir, { mode: 0o700 });
    // Only now, since it is `work` that keeps a set-up from removing it.
    const parent = parentOf(template);
    const paths = { parent: `${imagePath(parent)}/rootfs`, work, rootfs: `${work}/image/rootfs` };
    await buildWorkloadImage(RECIPES[template], paths, progress);
    const [sharedBytes = 0, ownBytes = 0] = await measure(paths.parent, paths.rootfs);
    const older = Object.entries(builtWorkload(template)?.sizes ?? {}).filter(([name]) =>
      fs.existsSync(imagePath(name)),
    );
    const sizes = { ...Object.fromEntries(older), [image]: { parent, sharedBytes, ownBytes } };
    fs.writeFileSync(
      `${work}/current.json`,
      `${JSON.stringify({ image, builtAtMs, sizes } satisfies WorkloadImage)}\n`,
    );
    await hostCommand(['sync', '--file-system', work]);
    fs.renameSync(`${work}/image`, imagePath(image));
    fs.renameSync(`${work}/current.json`, workloadFile(template));
    await hostCommand(['sync', hostPaths.images]);
  } catch (error) {
    throw buildFailure(template, error);
  } finally {
    progress.end();
    discard(work);
  }
}

/** One bar for them all. It follows another process's build as it does this one's. */
function showBuilds(templates: WorkloadTemplate[], isDone: (template: WorkloadTemplate) => boolean): () => void {
  const names = templates.join(', ').replace(/, (?!.*,)/, ' and ');
  const bar = showProgress(
    `building the ${names} image${templates.length > 1 ? 's' : ''}, which takes a minute or two`,
  );
  const redraw = (): void => {
    const left = templates.filter((template) => !isDone(template));
    const underWay = left.flatMap((template) => ownProgressOf(template) ?? []);
    const done = underWay.reduce((sum, { percent }) => sum + percent / 100, templates.length - left.length);
    const [first] = underWay;
    if (first)
      bar.update(done / templates.length, templates.length > 1 ? `${first.template}: ${first.detail}` : first.detail);
    else if (left.length === 0) bar.update(1, 'Done');
  };
  const timer = setInterval(redraw, REDRAW_MS);
  return () => {
    clearInterval(timer);
    redraw();
    bar.end();
  };
}

/**
 * As root: builds what is wanted, side by side where one is not made from another. What someone else builds meanwhile
 * is not built again, nor is a refresh that has been done since `sinceMs`.
 */
export async function ensureWorkloads({ install, refresh }: WorkloadsWanted, sinceMs: number): Promise<void> {
  const isDone = (template: WorkloadTemplate): boolean => {
    const built = builtWorkload(template);
    return !!built && (!refresh.includes(template) || (built.builtAtMs >= sinceMs && built.builtAtMs <= Date.now()));
  };
  const wanted = [...install, ...refresh.filter(builtWorkload)].filter((template) => !isDone(template)).flatMap(lineOf);
  const due = WORKLOAD_TEMPLATES.filter((template) => wanted.includes(template) && !isDone(template));
  if (due.length === 0) return;
  const builds = new Map<string, Promise<void>>();
  const inTurn = async (template: WorkloadTemplate): Promise<void> => {
    await builds.get(RECIPES[template].from);
    const held = await lock(buildLock(PREFIXES[template]));
    if (isDone(template)) fs.closeSync(held);
    else await build(template).finally(() => fs.closeSync(held));
  };
  const endDisplay = showBuilds(due, isDone);
  for (const template of due) builds.set(template, inTurn(template));
  await Promise.allSettled(builds.values()).finally(endDisplay);
  await Promise.all(builds.values());
}
