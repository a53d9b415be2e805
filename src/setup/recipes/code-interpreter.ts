import type { ImageRecipe } from './recipe.ts';

export const CODE_INTERPRETER_RECIPE: ImageRecipe = {
  from: 'base',
  packages: [
    'python3-ipython',
    'python3-jupyter-client',
    'python3-numpy',
    'python3-pandas',
    'python3-matplotlib',
    'python3-scipy',
    'python3-sklearn',
    'python3-pil',
  ],
  files: {},
  script: '',
};
