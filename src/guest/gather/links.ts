import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { DPKG } from './package-records.ts';

/** The paths of an image. A link has its target. */
export type Tree = Map<string, { target?: string }>;

export const ALTERNATIVES = '/etc/alternatives';
const MAX_HOPS = 40;

/** Whether the path leads to something, as it will when the tree is a root. What a sandbox mounts is taken on trust. */
export function leadsSomewhere(tree: Tree, path: string): boolean {
  const rest = path.split('/');
  let at = '/';
  for (let hops = 0; rest.length > 0; ) {
    at = join(at, rest.shift() as string);
    if (/^\/(dev|proc|sys|run)$/.test(at)) return true;
    const entry = at === '/' ? {} : tree.get(at);
    if (!entry || hops > MAX_HOPS) return false;
    if (entry.target === undefined) continue;
    hops++;
    rest.unshift(...entry.target.split('/'));
    at = entry.target.startsWith('/') ? '/' : dirname(at);
  }
  return true;
}

interface Alternative {
  /** The main link first. Each has a name under /etc/alternatives, and a path that points there. */
  links: { name: string; path: string }[];
  /** Each has a target for every link, which may be empty. */
  choices: { priority: number; targets: string[] }[];
}

/** Reads a record of `update-alternatives`. */
export function parseAlternative(name: string, text: string): Alternative {
  const [, path = '', ...lines] = text.split('\n');
  const next = (): string => lines.shift() ?? '';
  const links = [{ name, path }];
  for (let slave = next(); slave; slave = next()) links.push({ name: slave, path: next() });
  const choices: Alternative['choices'] = [];
  for (let target = next(); target; target = next())
    choices.push({ priority: Number(next()), targets: [target, ...links.slice(1).map(next)] });
  return { links, choices };
}

/** Where the program behind a name such as `cc` or `pager` was left out, gives the name to the best one that was not. */
export function chooseAlternatives(root: string, tree: Tree): void {
  const records = `${root}${DPKG}/alternatives`;
  for (const name of readdirSync(records)) {
    if (leadsSomewhere(tree, `${ALTERNATIVES}/${name}`)) continue;
    const { links, choices } = parseAlternative(name, readFileSync(`${records}/${name}`, 'utf8'));
    const [best] = choices
      .filter(({ targets }) => leadsSomewhere(tree, targets[0] as string))
      .sort((a, b) => b.priority - a.priority);
    for (const [index, link] of links.entries()) {
      const target = best?.targets[index];
      if (!target || !leadsSomewhere(tree, target) || !tree.has(dirname(link.path))) continue;
      tree.set(`${ALTERNATIVES}/${link.name}`, { target });
      tree.set(link.path, { target: `${ALTERNATIVES}/${link.name}` });
    }
  }
}
