import type { ImageRecipe } from './recipe.ts';

export const DESKTOP_RECIPE: ImageRecipe = {
  from: 'browser',
  packages: ['xvfb', 'xfce4-session', 'xfwm4', 'xfdesktop4', 'xfce4-panel', 'xdotool', 'scrot', 'x11vnc', 'novnc'],
  files: {},
  script: '',
};
