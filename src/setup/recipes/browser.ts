import type { ImageRecipe } from './recipe.ts';

export const BROWSER_RECIPE: ImageRecipe = {
  from: 'base',
  packages: ['chromium', 'fonts-liberation', 'fonts-noto-cjk', 'fonts-noto-color-emoji'],
  files: {},
  script: '',
};
