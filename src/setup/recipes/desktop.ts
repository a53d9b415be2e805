import { DESKTOP_INPUT } from './desktop-input.ts';
import { CLOSE_RANGE_LIBRARY, CLOSE_RANGE_SOURCE, DESKTOP_START } from './desktop-start.ts';
import type { ImageRecipe } from './recipe.ts';
import { XFCE_SETTINGS } from './xfce-settings.ts';

/** Ghostscript's fonts come in with scrot, and would otherwise become the defaults. */
const FONTS = { 'sans-serif': 'Sans', serif: 'Serif', monospace: 'Mono' };

/** With spell checking merely off, Chromium still asks for a dictionary. Of two policy files, the later name wins. */
const SPELLING = { SpellcheckEnabled: true, SpellcheckLanguageBlocklist: ['en-US'] };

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
    ...DESKTOP_START,
    ...DESKTOP_INPUT,
    '/tmp/close-range.c': CLOSE_RANGE_SOURCE,
    '/etc/fonts/conf.d/52-desktop.conf': `<fontconfig>${Object.entries(FONTS)
      .map(
        ([generic, name]) =>
          `<alias><family>${generic}</family><prefer><family>Liberation ${name}</family></prefer></alias>`,
      )
      .join('\n')}</fontconfig>\n`,
    '/etc/chromium/policies/managed/spelling.json': `${JSON.stringify(SPELLING)}\n`,
    '/etc/xdg/mimeapps.list': [
      '[Default Applications]',
      ...Object.entries(DEFAULT_PROGRAMS).flatMap(([name, types]) => types.map((type) => `${type}=${name}.desktop`)),
      '',
    ].join('\n'),
  },
  script: `
    rm -f /etc/stockade/services/browser
    cc -O2 -shared -fPIC -o ${CLOSE_RANGE_LIBRARY} /tmp/close-range.c
    rm /tmp/close-range.c
    sed -i '/name="XF86/d' /etc/xdg/xfce4/xfconf/xfce-perchannel-xml/xfce4-keyboard-shortcuts.xml
    ln -s /usr/share/novnc /opt/noVNC
    cd /usr/share/applications
    also() { sed -e '/^MimeType=/d' -e 's/^Type=Application$/&\\nNoDisplay=true/' "$1.desktop" >"$2.desktop"; }
    also chromium google-chrome
    also org.xfce.mousepad mousepad
    rm xfce4-mail-reader.desktop xfce4-session-logout.desktop x11vnc.desktop
  `,
};
