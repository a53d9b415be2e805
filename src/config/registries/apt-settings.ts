import { type HostView, words } from '../host-view.ts';
import { netrcLogin } from './netrc.ts';
import type { Login } from './registry.ts';

export interface Mirrors {
  /** Undefined on a host that is not Debian and names none. */
  main: string | undefined;
  security: string | undefined;
}

interface Source {
  uri: string;
  suite: string;
  components: string[];
}

/** The release of Debian that the base image is. */
export const SUITE = 'trixie';

export function sourcesList({ main, security }: Mirrors): string {
  return `deb ${main} ${SUITE} main\n${security ? `deb ${security} ${SUITE}-security main\n` : ''}`;
}

/** Debian's cloud images name a file that lists the mirrors. */
function resolveList(uri: string, read: (path: string) => string): string | undefined {
  const list = /^mirror\+file:\/*(\/.*?)\/?$/.exec(uri)?.[1];
  return list ? /^https?:\S+/m.exec(read(list))?.[0] : uri;
}

/** Picks from lines of `LABEL URI`. The label comes from the signed release file, whatever the mirror is called. */
export function pickMirrors(targets: string, read: (path: string) => string): Mirrors {
  const labelled = (label: string): string | undefined => {
    const uri = new RegExp(`^${label} ((?:https?|mirror\\+file):\\S+)$`, 'm').exec(targets)?.[1];
    return uri && resolveList(uri, read);
  };
  return { main: labelled('Debian'), security: labelled('Debian-Security') };
}

function oneLineSources(text: string): Source[] {
  return text.split('\n').flatMap((line) => {
    const [type, uri, suite, ...components] = words(line.replace(/#.*/, '').replace(/^\s*deb\s+\[[^\]]*\]/, 'deb '));
    return type === 'deb' && uri && suite ? [{ uri, suite, components }] : [];
  });
}

function deb822Sources(text: string): Source[] {
  return text
    .replace(/^#.*\n?/gm, '')
    .split(/\n[ \t]*\n/)
    .flatMap((stanza) => {
      const unfolded = stanza.replace(/\n[ \t]/g, ' ');
      const field = (name: string): string[] => words(new RegExp(`^${name}:(.*)`, 'im').exec(unfolded)?.[1]);
      if (!field('Types').includes('deb') || /^(no|false|off|0)$/i.test(field('Enabled').join())) return [];
      const [suites, components] = [field('Suites').slice(0, 16), field('Components')];
      return field('URIs')
        .slice(0, 16)
        .flatMap((uri) => suites.map((suite) => ({ uri, suite, components })));
    });
}

/** The name under which apt keeps what it fetched from a URI. */
function listName(uri: string): string {
  return uri
    .replace(/^[^:]*:(\/\/([^/]*@)?)?/, '')
    .replace(/[\\|{}[\]<>"^~_=!@#$%&*]/g, (character) => `%${character.charCodeAt(0).toString(16)}`)
    .replaceAll('/', '_');
}

const DEBIAN_SUITES = /^(bullseye|bookworm|trixie|forky|duke|sid|(old)*stable|testing|unstable)(-security)?$/;

/** Where apt has fetched nothing yet, as in a container, the shape of the source has to do. */
function labelOf({ uri, suite, components }: Source, host: HostView): string | undefined {
  const base = uri.replace(/\/$/, '');
  const stem = `/var/lib/apt/lists/${listName(`${base}/dists/${suite}/`)}`;
  const release = host.read(`${stem}InRelease`) || host.read(`${stem}Release`);
  if (release) return /^Label: (.*)/m.exec(release)?.[1];
  if (!DEBIAN_SUITES.test(suite) || !components.includes('main')) return undefined;
  if (suite.endsWith('-security')) return 'Debian-Security';
  return /\/debian(\.list)?$/.test(base) ? 'Debian' : undefined;
}

/** What set-up finds by asking apt when it builds the image, here read from apt's files, which takes no time. */
export function debianMirrors(host: HostView): Mirrors {
  const configured = host.env.STOCKADE_DEBIAN_MIRROR;
  if (configured) return { main: configured, security: undefined };
  const sources = ['/etc/apt/sources.list', ...host.list('/etc/apt/sources.list.d')].flatMap((path) => {
    if (path.endsWith('.list')) return oneLineSources(host.read(path));
    return path.endsWith('.sources') ? deb822Sources(host.read(path)) : [];
  });
  return pickMirrors(sources.map((source) => `${labelOf(source, host)} ${source.uri}`).join('\n'), host.read);
}

/** As in apt, a machine that is written with no scheme gets its login over HTTPS only. */
export function aptLogin(host: HostView, url: URL): Login | undefined {
  const files = ['/etc/apt/auth.conf', ...host.list('/etc/apt/auth.conf.d').filter((path) => path.endsWith('.conf'))];
  return netrcLogin(files.map(host.read).join('\n'), (machine) => {
    const wanted = URL.parse(machine.includes('://') ? machine : `https://${machine}`);
    return (
      wanted?.protocol === url.protocol &&
      wanted.hostname === url.hostname &&
      [url.port, ''].includes(wanted.port) &&
      url.pathname.startsWith(wanted.pathname)
    );
  });
}
