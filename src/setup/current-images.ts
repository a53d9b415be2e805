import { existsSync, readdirSync } from 'node:fs';
import { StockadeError, tolerating } from '../core/errors.ts';
import { hostPaths } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';
import type { BuiltInImages } from '../core/image.ts';
import { readJsonFile } from '../core/json-file.ts';
import { WORKLOAD_TEMPLATES, type WorkloadTemplate } from '../core/workload-templates.ts';
import { BASE_IMAGE } from './base-recipe.ts';
import { PREFIXES } from './workload-recipes.ts';

export interface CurrentImages {
  /** The directories that new sandboxes get, by template. */
  images: { base: string; minimal: string };
  /** When their packages were fetched. */
  builtAtMs: number;
}

export const imagePath = (name: string): string => `${hostPaths.images}/${name}`;

/** Every user may read it. Versions of Stockade with different recipes have one each. */
export const CURRENT_FILE = imagePath(`${BASE_IMAGE}.json`);

export function currentImages(): CurrentImages | undefined {
  return readJsonFile<CurrentImages>(CURRENT_FILE);
}

/** The current images, unless someone has deleted one. */
export function builtImages(): CurrentImages | undefined {
  const current = currentImages();
  return current && Object.values(current.images).every((name) => existsSync(imagePath(name))) ? current : undefined;
}

export function requireImages(): CurrentImages {
  const current = currentImages();
  if (current) return current;
  throw new StockadeError('not_found', 'The built-in images are not built', { hint: 'Run "stockade setup".' });
}

/** No name is used twice, on any host, so a template can never find other files under its base's name. */
export function newImageName(prefix: string): string {
  return `${prefix}-${new Date().toISOString().slice(0, 10).replaceAll('-', '')}-${randomHex(6)}`;
}

export interface WorkloadImage {
  image: string;
  builtAtMs: number;
  /** Of each build of the recipe that was there then, by name. It takes both amounts once its parent has gone. */
  sizes?: Record<string, { parent: string; sharedBytes: number; ownBytes: number }>;
}

/** Like `CURRENT_FILE`. */
export const workloadFile = (template: WorkloadTemplate): string => imagePath(`${PREFIXES[template]}.json`);

export function builtWorkload(template: WorkloadTemplate): WorkloadImage | undefined {
  const current = readJsonFile<WorkloadImage>(workloadFile(template));
  return current && existsSync(imagePath(current.image)) ? current : undefined;
}

export function hostBuiltIns(): BuiltInImages {
  const { images, builtAtMs } = requireImages();
  const built = Object.fromEntries(Object.entries(images).map(([name, image]) => [name, { image, builtAtMs }]));
  for (const name of WORKLOAD_TEMPLATES) {
    const workload = builtWorkload(name);
    if (workload) built[name] = { image: workload.image, builtAtMs: workload.builtAtMs };
  }
  return built;
}

/** Every build of a recipe on the host, current or not. `prefix` is a pattern. */
export function buildsOf(prefix: string): string[] {
  const ours = new RegExp(`^${prefix}(-[\\w-]+)?$`);
  return (tolerating(['ENOENT'], () => readdirSync(hostPaths.images)) ?? []).filter((name) => ours.test(name));
}

/** Those of `base` and `minimal`. */
export const imageBuilds = (): string[] => buildsOf(BASE_IMAGE.replace('base', '(base|minimal)'));
