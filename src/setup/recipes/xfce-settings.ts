type Value = string | number | boolean;
/** By path. */
type Settings = Record<string, Value | Value[]>;

function typed(value: Value): string {
  const type = typeof value === 'number' ? (Number.isInteger(value) ? 'int' : 'double') : typeof value;
  return `type="${type === 'boolean' ? 'bool' : type}" value="${value}"`;
}

function properties(settings: Settings, parent = ''): string {
  const below = Object.keys(settings).filter((path) => path.startsWith(parent));
  const property = (name: string | undefined): string => {
    const value = settings[parent + name];
    const items = Array.isArray(value) ? value.map((item) => `<value ${typed(item)}/>`).join('') : '';
    const own = value === undefined ? 'type="empty"' : Array.isArray(value) ? 'type="array"' : typed(value);
    return `<property name="${name}" ${own}>${items}${properties(settings, `${parent}${name}/`)}</property>\n`;
  };
  return [...new Set(below.map((path) => path.slice(parent.length).split('/')[0]))].map(property).join('');
}

function channel(name: string, settings: Settings): Record<string, string> {
  const text = `<?xml version="1.0"?>\n<channel name="${name}" version="1.0">\n${properties(settings)}</channel>\n`;
  return { [`/etc/xdg/xfce4/xfconf/xfce-perchannel-xml/${name}.xml`]: text };
}

/** They share one priority, and so start together. */
const SESSION = ['xfwm4', 'xfsettingsd', 'xfce4-panel', 'xfdesktop'];
const LAUNCHERS = ['xfce4-terminal', 'xfce4-file-manager', 'org.xfce.mousepad', 'chromium'];
const PLUGINS = ['applicationsmenu', ...LAUNCHERS.map(() => 'launcher'), 'tasklist', 'separator', 'clock'];
const plugin = (index: number): string => `plugins/plugin-${index + 1}`;

/** One workspace, one panel and a plain background: little to draw, and nothing that hides a window from a screenshot. */
export const XFCE_SETTINGS = {
  ...channel('xfce4-session', {
    'general/FailsafeSessionName': 'Failsafe',
    'general/SaveOnExit': false,
    'startup/ssh-agent/enabled': false,
    'startup/gpg-agent/enabled': false,
    'sessions/Failsafe/IsFailsafe': true,
    'sessions/Failsafe/Count': SESSION.length,
    ...Object.fromEntries(SESSION.map((name, index) => [`sessions/Failsafe/Client${index}_Command`, [name]])),
  }),
  ...channel('xfwm4', {
    'general/use_compositing': false,
    'general/workspace_count': 1,
    'general/placement_ratio': 100,
    'general/focus_new': true,
    'general/activate_action': 'switch',
  }),
  ...channel('xsettings', {
    'Net/ThemeName': 'Adwaita',
    'Net/IconThemeName': 'Adwaita',
    'Xft/DPI': 96,
    'Gtk/FontName': 'Sans 11',
    'Gtk/MonospaceFontName': 'Monospace 11',
  }),
  // On a busy host, a key's release can come late enough for it to repeat. A viewer sends its own repeats.
  ...channel('keyboards', { 'Default/KeyRepeat': false }),
  ...channel('xfce4-desktop', {
    'backdrop/screen0/monitorscreen/workspace0/image-style': 0,
    'backdrop/screen0/monitorscreen/workspace0/color-style': 0,
    'backdrop/screen0/monitorscreen/workspace0/rgba1': [0.18, 0.29, 0.4, 0.999],
    'desktop-icons/file-icons/show-trash': false,
  }),
  ...channel('xfce4-panel', {
    configver: 2,
    panels: [1],
    'panels/panel-1/position': 'p=6;x=0;y=0',
    'panels/panel-1/position-locked': true,
    'panels/panel-1/length': 100,
    'panels/panel-1/size': 32,
    'panels/panel-1/icon-size': 24,
    'panels/panel-1/plugin-ids': PLUGINS.map((_, index) => index + 1),
    ...Object.fromEntries(PLUGINS.map((name, index) => [plugin(index), name])),
    ...Object.fromEntries(LAUNCHERS.map((name, index) => [`${plugin(index + 1)}/items`, [`${name}.desktop`]])),
    [`${plugin(PLUGINS.indexOf('separator'))}/expand`]: true,
    [`${plugin(PLUGINS.indexOf('separator'))}/style`]: 0,
  }),
  '/etc/xdg/xfce4/helpers.rc': 'WebBrowser=chromium\nTerminalEmulator=xfce4-terminal\nFileManager=thunar\n',
};
