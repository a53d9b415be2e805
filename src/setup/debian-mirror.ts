import { readFileSync } from 'node:fs';
import { type Mirrors, pickMirrors } from '../config/registries/apt-settings.ts';
import { hostCommand } from './host-command.ts';
import { updatePackageLists } from './host-packages.ts';

export async function findMirrors(): Promise<Mirrors> {
  const configured = process.env.STOCKADE_DEBIAN_MIRROR;
  if (configured) return { main: configured, security: undefined };
  const list = (): Promise<string> => hostCommand(['apt-get', 'indextargets', '--format', '$(LABEL) $(REPO_URI)']);
  const read = (path: string): string => readFileSync(path, 'utf8');
  const known = await list();
  if (known.trim() !== '') return pickMirrors(known, read);
  await updatePackageLists();
  return pickMirrors(await list(), read);
}

/** The host's proxy, TLS and login settings for apt, as the text of an apt.conf file. */
export async function hostAptSettings(): Promise<string> {
  const dump = await hostCommand(['apt-config', 'dump']);
  const wanted = dump.split('\n').filter((line) => /^Acquire::(https?::|Check-|Retries|ForceIPv)/i.test(line));
  const logins = ['Dir::Etc::netrc "/etc/apt/auth.conf";', 'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";'];
  return [...wanted, ...logins, ''].join('\n');
}
