import { DESKTOP_SCRIPTS } from './desktop-scripts.ts';
import type { ImageRecipe } from './recipe.ts';
import { XFCE_SETTINGS } from './xfce-settings.ts';

/** Ghostscript's fonts come in with scrot, and would otherwise become the defaults. */
const FONTS = { 'sans-serif': 'Sans', serif: 'Serif', monospace: 'Mono' };

const DEFAULT_PROGRAMS = {
  'org.xfce.mousepad': ['text/plain', 'application/json', 'application/x-zerosize'],
  thunar: ['inode/directory'],
  chromium: [
    ...['x-scheme-handler/http', 'x-scheme-handler/https', 'text/html', 'application/pdf'],
    ...['png', 'jpeg', 'gif', 'webp', 'svg+xml'].map((format) => `image/${format}`),
  ],
};

export const DESKTOP_RECIPE: ImageRecipe = {
  from: 'browser',
  packages: [
    ...['xvfb', 'x11-utils', 'x11-xserver-utils', 'xdotool', 'xclip', 'scrot', 'x11vnc', 'novnc', 'net-tools'],
    ...['xfce4-session', 'xfce4-settings', 'xfwm4', 'xfdesktop4', 'xfce4-panel', 'dbus-x11'],
    ...['xdg-utils', 'libgtk-3-bin', 'librsvg2-common', 'adwaita-icon-theme-legacy'],
    ...['xfce4-terminal', 'thunar', 'mousepad'],
  ],
  files: {
    ...XFCE_SETTINGS,
    ...DESKTOP_SCRIPTS,
    '/etc/fonts/conf.d/52-desktop.conf': `<fontconfig>${Object.entries(FONTS)
      .map(
        ([generic, name]) =>
          `<alias><family>${generic}</family><prefer><family>Liberation ${name}</family></prefer></alias>`,
      )
      .join('\n')}</fontconfig>\n`,
    '/etc/xdg/mimeapps.list': [
      '[Default Applications]',
      ...Object.entries(DEFAULT_PROGRAMS).flatMap(([name, types]) => types.map((type) => `${type}=${name}.desktop`)),
      '',
    ].join('\n'),
  },
  script: `
    rm -f /etc/stockade/services/browser
    ln -s /usr/share/novnc /opt/noVNC
    cd /usr/share/applications
    also() { sed -e '/^MimeType=/d' -e 's/^Type=Application$/&\\nNoDisplay=true/' "$1.desktop" >"$2.desktop"; }
    also chromium google-chrome
    also org.xfce.mousepad mousepad
    rm xfce4-mail-reader.desktop xfce4-session-logout.desktop x11vnc.desktop
  `,
};
