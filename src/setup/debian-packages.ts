import * as fs from 'node:fs';
import { PUBLIC_MIRRORS } from '../config/registries/apt.ts';
import { sourcesList } from '../config/registries/apt-settings.ts';
import { findMirrors, hostAptSettings } from './debian-mirror.ts';
import { hostCommand } from './host-command.ts';
import { DEBIAN_KEYRING } from './host-packages.ts';

export const MIRROR_HINT = 'Check that this host can reach its Debian mirror, or name one in STOCKADE_DEBIAN_MIRROR.';

export interface Selection {
  /** With all that they depend on. */
  packages: string[];
  /** Dependencies that only an installation would need. They are left out, with what only they need. */
  without: string[];
  /** The dpkg status file of a system that they are added to. What that has is left out, unless there is a newer one. */
  over?: string;
}

/** Debian 13's signed package lists, in a private directory. It neither reads nor changes what the host has installed. */
export class DebianPackages {
  readonly #dir: string;

  private constructor(dir: string) {
    this.#dir = dir;
  }

  static async fetchLists(dir: string): Promise<DebianPackages> {
    for (const name of ['lists/partial', 'archives/partial', 'empty'])
      fs.mkdirSync(`${dir}/${name}`, { recursive: true, mode: 0o700 });
    const found = await findMirrors();
    const sources = sourcesList(found.main ? found : PUBLIC_MIRRORS);
    // From a `file:` source apt would download nothing.
    const signed = sources.replace(/^deb file:/gm, 'deb copy:').replace(/^deb/gm, `deb [signed-by=${DEBIAN_KEYRING}]`);
    // These may hold passwords, so they go in files, and not on a command line.
    fs.writeFileSync(`${dir}/sources.list`, signed);
    const settings = {
      'Dir::State': dir,
      'Dir::State::status': `${dir}/status`,
      'Dir::Cache': dir,
      'Dir::Etc::main': `${dir}/empty/none`,
      'Dir::Etc::preferences': `${dir}/empty/none`,
      'Dir::Etc::sourcelist': `${dir}/sources.list`,
      'Dir::Etc::sourceparts': `${dir}/empty`,
      'Dir::Etc::preferencesparts': `${dir}/empty`,
      'Dir::Etc::parts': `${dir}/empty`,
      'Acquire::Languages': 'none',
      'APT::Architectures': '',
      'APT::Install-Recommends': 'false',
      'APT::Sandbox::User': 'root',
      'APT::Update::Error-Mode': 'any',
    };
    const lines = Object.entries(settings).map(([name, value]) => `${name} "${value}";\n`);
    fs.writeFileSync(`${dir}/apt.conf`, (await hostAptSettings()) + lines.join(''));
    fs.writeFileSync(`${dir}/status`, '');
    const packages = new DebianPackages(dir);
    await packages.#apt(['update']);
    return packages;
  }

  #apt(args: string[], onLine?: (line: string) => void): Promise<string> {
    const command = ['env', `APT_CONFIG=${this.#dir}/apt.conf`, 'apt-get', ...args];
    return hostCommand(['setpriv', '--pdeathsig=KILL', ...command], { name: 'apt-get', hint: MIRROR_HINT, onLine });
  }

  #install({ packages, without, over }: Selection, option: string, onLine?: (line: string) => void): Promise<string> {
    const stanza = (name: string): string =>
      `Package: ${name}\nStatus: install ok installed\nArchitecture: all\nVersion: 99:0\n\n`;
    fs.writeFileSync(`${this.#dir}/status`, without.map(stanza).join('') + (over ? fs.readFileSync(over, 'utf8') : ''));
    return this.#apt([over ? 'dist-upgrade' : 'install', '--yes', option, ...packages], onLine);
  }

  /** The version of each package that `download` would get, by name. */
  async versions(selection: Selection): Promise<Record<string, string>> {
    const plan = await this.#install(selection, '--simulate');
    return Object.fromEntries(
      [...plan.matchAll(/^Inst (\S+) (?:\[\S+\] )?\((\S+)/gm)].map((found) => found.slice(1, 3)).sort(),
    );
  }

  /** Gives the files, each checked against the lists. They last until the next download. */
  async download(selection: Selection, onPackage: (name: string) => void): Promise<string[]> {
    await this.#apt(['clean']);
    await this.#install(selection, '--download-only', (line) => {
      const name = /^Get:\d+ \S+ \S+ \S+ (\S+)/.exec(line)?.[1];
      if (name) onPackage(name);
    });
    const archives = `${this.#dir}/archives`;
    return fs.readdirSync(archives).flatMap((name) => (name.endsWith('.deb') ? [`${archives}/${name}`] : []));
  }
}
