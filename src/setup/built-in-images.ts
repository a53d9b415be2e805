import * as fs from 'node:fs';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { hostPaths } from '../core/host-paths.ts';
import { gather } from '../guest/gather/gather.ts';
import { buildBaseImage } from './base-image.ts';
import { BASE_IMAGE } from './base-recipe.ts';
import {
  builtImages,
  CURRENT_FILE,
  type CurrentImages,
  currentImages,
  imageBuilds,
  imagePath,
  newImageName,
} from './current-images.ts';
import { hostCommand } from './host-command.ts';
import { measureImages } from './image-sizes.ts';
import { MINIMAL_RECIPE, minimalImageOf } from './minimal-recipe.ts';
import { newDraftPath, recoverImages, removeOldImages } from './old-images.ts';
import { say } from './progress.ts';
import { ifFree, inTurn } from './turns.ts';

const IMAGES_LOCK = `${hostPaths.run}/images.lock`;

/** Makes whichever of the two images is missing, then makes both current. Until the last rename, nothing has changed. */
async function switchTo(base: string, builtAtMs: number): Promise<void> {
  const current: CurrentImages = { images: { base, minimal: minimalImageOf(base) }, builtAtMs };
  const { minimal } = current.images;
  const missing = [base, minimal].filter((name) => !fs.existsSync(imagePath(name)));
  const draft = newDraftPath();
  const pathOf = (name: string): string => (missing.includes(name) ? `${draft}/${name}` : imagePath(name));
  try {
    // An image may hold setuid programs, which no user of the host may reach.
    for (const dir of [draft, ...missing.map(pathOf)]) fs.mkdirSync(dir, { mode: 0o700 });
    if (missing.includes(base)) await buildBaseImage(pathOf(base));
    if (missing.includes(minimal))
      gather({ root: `${pathOf(base)}/rootfs`, into: `${pathOf(minimal)}/rootfs`, names: MINIMAL_RECIPE.packages });
    fs.writeFileSync(`${draft}/current.json`, `${JSON.stringify(current)}\n`);
    await hostCommand(['sync', '--file-system', draft]);
    for (const name of missing) fs.renameSync(pathOf(name), imagePath(name));
    fs.renameSync(`${draft}/current.json`, CURRENT_FILE);
    await hostCommand(['sync', hostPaths.images]);
  } catch (cause) {
    if (errnoOf(cause) !== 'ENOSPC') throw cause;
    throw new StockadeError('disk_full', `${hostPaths.images} has no room for the new images`, {
      hint: 'Free about 1.5GiB, then try again.',
      cause,
    });
  } finally {
    fs.rmSync(draft, { recursive: true, force: true });
  }
}

/** The current base if it is still there. Where none was ever made current, any that was built. */
function usableBase(): { name: string; builtAtMs: number } | undefined {
  const current = currentImages();
  const name = imageBuilds().findLast((found) => (current ? found === current.images.base : found.startsWith('base')));
  return name ? { name, builtAtMs: current?.builtAtMs ?? Math.floor(fs.statSync(imagePath(name)).mtimeMs) } : undefined;
}

/** Only `df` reads them, so a full disk must not fail a set-up here. */
const noteSizes = (): Promise<void> => measureImages().catch(() => say("the images' sizes were not recorded"));

function isReady(): boolean {
  const images = builtImages()?.images;
  return images !== undefined && images.minimal === minimalImageOf(images.base);
}

/** As root: builds what is missing, and removes what is no longer needed. It waits for a refresh only if it must. */
export function ensureImages(): Promise<void> {
  return (isReady() ? ifFree : inTurn)(IMAGES_LOCK, async () => {
    await recoverImages();
    if (!isReady()) {
      const { name, builtAtMs } = usableBase() ?? { name: newImageName(BASE_IMAGE), builtAtMs: Date.now() };
      await switchTo(name, builtAtMs);
    }
    await removeOldImages();
    await noteSizes();
  });
}

/** As root: builds both anew, unless that has been done since `sinceMs`. */
export function refreshImages(sinceMs: number): Promise<void> {
  return inTurn(IMAGES_LOCK, async () => {
    const builtAtMs = builtImages()?.builtAtMs ?? 0;
    if (builtAtMs < sinceMs || builtAtMs > Date.now()) await switchTo(newImageName(BASE_IMAGE), Date.now());
    await noteSizes();
  });
}
