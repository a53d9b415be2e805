import { expandHome, type HostView } from '../host-view.ts';
import type { Login } from './registry.ts';

export type NpmSettings = Map<string, string>;

function unquoted(raw: string): string {
  const text = raw.trim();
  if (/^'.*'$/.test(text)) return text.slice(1, -1);
  if (/^".*"$/.test(text)) return text.slice(1, -1).replace(/\\(.)/g, (_, next) => (next === 'n' ? '\n' : next));
  return (text.split(/(?<!\\)[;#]/)[0] as string).replace(/\\([\\;#])/g, '$1').trim();
}

/** As in npm, a variable that is not set stays as it is written, unless a `?` follows its name. */
function expanded(text: string, env: NodeJS.ProcessEnv): string {
  return text.replace(/\$\{([^${}?]+)(\?)?\}/g, (whole, name, optional) =>
    Object.hasOwn(env, name) ? (env[name] ?? '') : optional ? '' : whole,
  );
}

function parseNpmrc(text: string, env: NodeJS.ProcessEnv): NpmSettings {
  const settings: NpmSettings = new Map();
  for (const line of text.split('\n').map((raw) => raw.trim())) {
    // npm reads nothing that is under a heading.
    if (/^\[.*\]$/.test(line)) break;
    const equals = line.indexOf('=');
    if (equals < 1 || /^[;#]/.test(line)) continue;
    const key = expanded(unquoted(line.slice(0, equals)), env);
    const before = key.endsWith('[]') ? (settings.get(key) ?? '') : '';
    settings.set(key, before + expanded(unquoted(line.slice(equals + 1)), env));
  }
  return settings;
}

function fromVariables(env: NodeJS.ProcessEnv): NpmSettings {
  const settings: NpmSettings = new Map();
  for (const [name, value] of Object.entries(env)) {
    // In these, npm passes on what the working directory's file says to whatever it runs, as with `npx`.
    if (env.npm_execpath && name.startsWith('npm_config_')) continue;
    const key = /^npm_config_(.+)/i.exec(name)?.[1];
    if (key && value) settings.set(key.startsWith('//') ? key : key.replace(/(?!^)_/g, '-').toLowerCase(), value);
  }
  return settings;
}

/** The variables, over the user's file, over the global one. Never a project's `.npmrc`. */
export function npmSettings(host: HostView): NpmSettings {
  const { env } = host;
  const read = (path: string | undefined): NpmSettings => parseNpmrc(host.read(expandHome(path, host)), env);
  const variables = fromVariables(env);
  const own = new Map([...read(variables.get('userconfig') ?? '~/.npmrc'), ...variables]);
  const named = own.get('globalconfig');
  // Debian's npm has its global file in /etc.
  const global = named ? [named] : ['/etc/npmrc', `${own.get('prefix') ?? host.nodePrefix}/etc/npmrc`];
  return new Map([...global.flatMap((path) => [...read(path)]), ...own]);
}

const fromBase64 = (text: string): string => Buffer.from(text, 'base64').toString();

function loginUnder(settings: NpmSettings, prefix: string): Login | undefined {
  const [token, pair, user, password] = ['_authToken', '_auth', 'username', '_password']
    .map((key) => settings.get(prefix + key))
    .map((value) => (value?.includes('${') ? undefined : value));
  if (token) return { as: 'bearer', value: token };
  if (pair) return { as: 'basic', value: fromBase64(pair) };
  return user && password ? { as: 'basic', value: `${user}:${fromBase64(password)}` } : undefined;
}

/** The one that is written for the longest part of the URL's path. */
export function npmLogin(settings: NpmSettings, url: URL): Login | undefined {
  for (let key = `//${url.host}${url.pathname}`; key.length > 2; key = key.replace(/(?:(?<=\/)[^/]+|\/)$/, '')) {
    const login = loginUnder(settings, `${key}:`);
    if (login) return login;
  }
  return undefined;
}

/** Before version 9, a login with no address was that of the registry which the same settings name. */
export const bareNpmLogin = (settings: NpmSettings): Login | undefined => loginUnder(settings, '');
