import { readFileSync } from 'node:fs';
import { hostCommand } from './host-command.ts';
import { updatePackageLists } from './host-packages.ts';

export interface Mirrors {
  /** Undefined on a host that is not Debian and names none: mmdebstrap then uses its own default. */
  main: string | undefined;
  security: string | undefined;
}

/** Debian's cloud images name a file that lists the mirrors. */
function resolveList(uri: string, read: (path: string) => string): string | undefined {
  const list = /^mirror\+file:\/*(\/.*?)\/?$/.exec(uri)?.[1];
  return list ? /^https?:\S+/m.exec(read(list))?.[0] : uri;
}

/** Picks from lines of `LABEL URI`. The label comes from the signed release file, whatever the mirror is called. */
export function pickMirrors(targets: string, read = (path: string): string => readFileSync(path, 'utf8')): Mirrors {
  const labelled = (label: string): string | undefined => {
    const uri = new RegExp(`^${label} ((?:https?|mirror\\+file):\\S+)$`, 'm').exec(targets)?.[1];
    return uri && resolveList(uri, read);
  };
  return { main: labelled('Debian'), security: labelled('Debian-Security') };
}

export async function findMirrors(): Promise<Mirrors> {
  const configured = process.env.STOCKADE_DEBIAN_MIRROR;
  if (configured) return { main: configured, security: undefined };
  const list = (): Promise<string> => hostCommand(['apt-get', 'indextargets', '--format', '$(LABEL) $(REPO_URI)']);
  const known = await list();
  if (known.trim() !== '') return pickMirrors(known);
  await updatePackageLists();
  return pickMirrors(await list());
}

/** The host's proxy, TLS and login settings for apt, as the text of an apt.conf file. */
export async function hostAptSettings(): Promise<string> {
  const dump = await hostCommand(['apt-config', 'dump']);
  const wanted = dump.split('\n').filter((line) => /^Acquire::(https?::|Check-|Retries|ForceIPv)/i.test(line));
  const logins = ['Dir::Etc::netrc "/etc/apt/auth.conf";', 'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";'];
  return [...wanted, ...logins, ''].join('\n');
}
