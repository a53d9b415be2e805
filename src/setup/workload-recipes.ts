import { sha256 } from '../core/ids.ts';
import { WORKLOAD_TEMPLATES, type WorkloadTemplate } from '../core/workload-templates.ts';
import { BASE_IMAGE } from './base-recipe.ts';
import { BROWSER_RECIPE } from './recipes/browser.ts';
import { CODE_INTERPRETER_RECIPE } from './recipes/code-interpreter.ts';
import { DESKTOP_RECIPE } from './recipes/desktop.ts';
import type { ImageRecipe } from './recipes/recipe.ts';

export const RECIPES: Record<WorkloadTemplate, ImageRecipe> = {
  'code-interpreter-v1': CODE_INTERPRETER_RECIPE,
  browser: BROWSER_RECIPE,
  desktop: DESKTOP_RECIPE,
};

/** dpkg's options for what no recipe needs. No Python may be among it: py3compile fails on a listed file that is missing. */
export const LEFT_OUT = [
  ...['doc', 'info', 'help', 'gtk-doc', 'lintian'].map((name) => `--path-exclude=/usr/share/${name}/*`),
  '--path-include=/usr/share/doc/*/copyright',
];

function prefixOf(template: WorkloadTemplate): string {
  const recipe = RECIPES[template];
  const parent = recipe.from === 'base' ? BASE_IMAGE : prefixOf(recipe.from);
  return `${template}-${sha256(JSON.stringify([parent, LEFT_OUT, recipe])).slice(0, 12)}`;
}

/** How the name of each build of a recipe starts. A change to the recipe, or to one under it, gives another. */
export const PREFIXES = Object.fromEntries(WORKLOAD_TEMPLATES.map((name) => [name, prefixOf(name)])) as Record<
  WorkloadTemplate,
  string
>;

/** The template, after those that it is made from. */
export function lineOf(template: WorkloadTemplate): WorkloadTemplate[] {
  const { from } = RECIPES[template];
  return [...(from === 'base' ? [] : lineOf(from)), template];
}
