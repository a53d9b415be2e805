import { renameSync, writeFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { readJsonFile } from '../core/json-file.ts';
import { BASE_IMAGE } from './base-recipe.ts';
import { imageBuilds, imagePath } from './current-images.ts';
import { hostCommand } from './host-command.ts';

/** Every user may read it, and only root the images. */
const SIZES_FILE = imagePath(`${BASE_IMAGE}.sizes`);

export function imageSizes(): Record<string, number> {
  return readJsonFile<Record<string, number>>(SIZES_FILE) ?? {};
}

/** As root, with the images' lock. An image never changes, so each is measured once. */
export async function measureImages(): Promise<void> {
  const known = imageSizes();
  const sizes: Record<string, number> = {};
  for (const name of imageBuilds())
    sizes[name] = known[name] ?? Number.parseInt(await hostCommand(['du', '-sxB1', imagePath(name)]), 10);
  if (isDeepStrictEqual(sizes, known)) return;
  writeFileSync(`${SIZES_FILE}.new`, JSON.stringify(sizes));
  renameSync(`${SIZES_FILE}.new`, SIZES_FILE);
}
