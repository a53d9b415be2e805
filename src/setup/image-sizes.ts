import { existsSync, renameSync, writeFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { readJsonFile } from '../core/json-file.ts';
import { WORKLOAD_TEMPLATES } from '../core/workload-templates.ts';
import { BASE_IMAGE } from './base-recipe.ts';
import { builtWorkload, imageBuilds, imagePath } from './current-images.ts';
import { hostCommand } from './host-command.ts';

/** Every user may read it, and only root the images. */
const SIZES_FILE = imagePath(`${BASE_IMAGE}.sizes`);

const baseSizes = (): Record<string, number> => readJsonFile<Record<string, number>>(SIZES_FILE) ?? {};

/** Files that two images share count for the one that had them first. */
export function imageSizes(): Record<string, number> {
  const sizes = baseSizes();
  for (const template of WORKLOAD_TEMPLATES) {
    for (const [name, { parent, sharedBytes, ownBytes }] of Object.entries(builtWorkload(template)?.sizes ?? {}))
      sizes[name] = ownBytes + (existsSync(imagePath(parent)) ? 0 : sharedBytes);
  }
  return sizes;
}

/** What each takes besides those before it. */
export async function measure(...paths: string[]): Promise<number[]> {
  const lines = (await hostCommand(['du', '-sxB1', ...paths])).trim().split('\n');
  return lines.map((line) => Number.parseInt(line, 10));
}

/** As root, with the images' lock. An image never changes, so each is measured once. */
export async function measureImages(): Promise<void> {
  const known = baseSizes();
  const sizes: Record<string, number> = {};
  for (const name of imageBuilds()) sizes[name] = known[name] ?? (await measure(imagePath(name)))[0] ?? 0;
  if (isDeepStrictEqual(sizes, known)) return;
  writeFileSync(`${SIZES_FILE}.new`, JSON.stringify(sizes));
  renameSync(`${SIZES_FILE}.new`, SIZES_FILE);
}
