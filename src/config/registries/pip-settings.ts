import { expandHome, type HostView } from '../host-view.ts';

const keyOf = (name: string): string => name.trim().toLowerCase().replaceAll('_', '-').replace(/^--/, '');

/** Python's INI, in which a line that is indented further continues the value above. Keys are `section.name`. */
function parsePipConf(text: string): Map<string, string> {
  const values = new Map<string, string>();
  let section = '';
  let open: { key: string; indent: number } | undefined;
  for (const raw of text.split('\n')) {
    const line = raw.trim();
    if (line === '' || /^[#;]/.test(line)) continue;
    const indent = raw.search(/\S/);
    const separator = line.search(/[=:]/);
    if (open && indent > open.indent) values.set(open.key, `${values.get(open.key)}\n${line}`);
    else if (line.startsWith('[')) [section, open] = [line.slice(1).split(']')[0] as string, undefined];
    else if (separator > 0) {
      open = { key: `${section}.${keyOf(line.slice(0, separator))}`, indent };
      values.set(open.key, line.slice(separator + 1).trim());
    }
  }
  return values;
}

/** Later ones win. A virtual environment's own file belongs to a project, and is left out. */
function pipFiles(host: HostView): (string | undefined)[] {
  const { PIP_CONFIG_FILE: named, XDG_CONFIG_DIRS, XDG_CONFIG_HOME } = host.env;
  if (named === '/dev/null') return [];
  const global = [...(XDG_CONFIG_DIRS || '/etc/xdg').split(':').map((dir) => `${dir}/pip/pip.conf`), '/etc/pip.conf'];
  const user = ['~/.pip/pip.conf', `${XDG_CONFIG_HOME || '~/.config'}/pip/pip.conf`];
  return [...global, ...(host.read(named) ? [named] : user)].map((path) => expandHome(path, host));
}

/** What `pip install` would use: the variables, over `[install]`, over `[global]`. */
export function pipSettings(host: HostView): Map<string, string> {
  const written = [...new Map(pipFiles(host).flatMap((path) => [...parsePipConf(host.read(path))]))];
  const under = (prefix: string, entries: [string, string | undefined][]): [string, string][] =>
    entries.flatMap(([key, value]) =>
      key.startsWith(prefix) && value ? [[keyOf(key.slice(prefix.length)), value.trim()]] : [],
    );
  return new Map([
    ...under('global.', written),
    ...under('install.', written),
    ...under('PIP_', Object.entries(host.env)),
  ]);
}
