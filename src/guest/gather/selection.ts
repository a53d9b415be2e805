import { readdirSync, readlinkSync } from 'node:fs';
import { ALTERNATIVES, chooseAlternatives, leadsSomewhere, type Tree } from './links.ts';
import { DPKG, type Package, pathsOf } from './package-records.ts';

/** dpkg owns these, but they serve an image that has no dpkg. */
const ALWAYS = [ALTERNATIVES, `${DPKG}/info`];

const LEFT_OUT = new RegExp(
  `^/(${[
    ...['\\.stockade.*', '(dev|proc|sys|tmp|var/tmp)/.*'],
    ...['usr/share/(man|info|lintian|bug)/.*', 'usr/share/doc/[^/]+/(?!copyright$).*'],
    ...['var/cache/apt/.*\\.(deb|bin)', 'var/lib/apt/lists/(?!partial$).*', 'var/log/(apt/.*|\\w+\\.log)'],
    ...['var/lib/dpkg/status', 'var/(lib/dpkg|cache/debconf)/.*-old', 'etc/\\w+-'],
  ].join('|')})$`,
);

/**
 * What the chosen packages own, and what nobody owns in their directories. The second kind is what installing them
 * made: accounts, compiled Python, the list of CAs, settings. Parents come before their children.
 */
export function selectPaths(root: string, installed: Package[], chosen: Package[]): Tree {
  const owned = new Set(installed.flatMap((found) => pathsOf(root, found)));
  const wanted = new Set([...ALWAYS, ...chosen.flatMap((found) => pathsOf(root, found))]);
  const infoNames = new Set(chosen.map(({ infoName }) => infoName));
  const isWanted = (dir: string, name: string): boolean =>
    dir === `${DPKG}/info`
      ? name === 'format' || infoNames.has(name.replace(/\.[^.]+$/, ''))
      : wanted.has(`${dir}/${name}`) || !owned.has(`${dir}/${name}`);

  const tree: Tree = new Map();
  const walk = (dir: string): void => {
    for (const entry of readdirSync(`${root}${dir}/`, { withFileTypes: true })) {
      const path = `${dir}/${entry.name}`;
      if (LEFT_OUT.test(path) || !isWanted(dir, entry.name)) continue;
      if (entry.isSymbolicLink()) tree.set(path, { target: readlinkSync(root + path) });
      else if (entry.isFile() || entry.isDirectory()) tree.set(path, {});
      if (entry.isDirectory()) walk(path);
    }
  };
  walk('');
  chooseAlternatives(root, tree);
  for (const [path, { target }] of tree) {
    if (target !== undefined && !owned.has(path) && !leadsSomewhere(tree, path)) tree.delete(path);
  }
  return tree;
}
