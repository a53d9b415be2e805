import { StockadeError } from '../../core/errors.ts';
import { findPackage, type Package } from './package-records.ts';

/** Others depend on these for their installation, which is over. Node's `corepack` fetches package managers. */
const INSTALLERS = new Set([
  ...['dpkg', 'debconf', 'debconf-2.0', 'ucf', 'adduser', 'init-system-helpers'],
  ...['systemd-sysusers', 'systemd-tmpfiles', 'node-corepack'],
]);

/** None comes in as another's dependency, unless one of its own line was asked for. */
const ONLY_IF_NAMED = [
  { what: 'a compiler', names: /^(build-essential|(gcc|g\+\+|cpp|clang|gfortran|tcc)(-\d+)?(-.+-linux-gnu)?)$/ },
  { what: 'a way to become root', names: /^(sudo|sudo-rs|opendoas|pkexec)$/ },
  { what: 'a package manager', names: /^(python3-pip|python3-pip-whl|python3(\.\d+)?-venv)$/ },
  { what: 'a package manager', names: /^npm$/ },
  { what: 'a package manager', names: /^apt$/ },
];

function refuseUnasked(neededBy: Map<Package, string>, names: string[]): void {
  for (const [{ name }, asker] of neededBy) {
    const kind = ONLY_IF_NAMED.find((candidate) => candidate.names.test(name));
    if (!kind || name === asker || names.some((named) => kind.names.test(named))) continue;
    throw new StockadeError('invalid_argument', `${asker} needs ${name}, which is ${kind.what}`, {
      hint: `To accept that, add ${name} to the tools.`,
    });
  }
}

/** The named packages and all that they need to run, in the order of `installed`. */
export function closure(installed: Package[], names: string[]): Package[] {
  // Installing takes all that Debian calls essential, which no package lists as a dependency.
  const installs = names.includes('apt') || names.includes('dpkg');
  const essentials = installs ? installed.filter(({ essential }) => essential).map(({ name }) => name) : [];
  const neededBy = new Map<Package, string>();
  for (const name of [...names, ...essentials]) {
    const found = findPackage(installed, name);
    if (!found) throw new StockadeError('not_found', `The package ${name} is not installed`);
    neededBy.set(found, found.name);
  }
  // A map's iterator also visits what is added meanwhile.
  for (const [{ needs }, asker] of neededBy) {
    for (const choice of needs) {
      if (!installs && choice.some((name) => INSTALLERS.has(name))) continue;
      const chosen = [...neededBy.keys()];
      if (choice.some((name) => findPackage(chosen, name))) continue;
      const [found] = choice.flatMap((name) => findPackage(installed, name) ?? []);
      if (found) neededBy.set(found, asker);
    }
  }
  refuseUnasked(neededBy, names);
  return installed.filter((found) => neededBy.has(found));
}
