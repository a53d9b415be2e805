import { lstatSync, readdirSync, readlinkSync, type Stats } from 'node:fs';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { formatBytes } from '../../core/units.ts';
import { IgnoreRules } from '../../dockerfile/ignore-rules.ts';
import { cleanPath, hasWildcard, namePattern } from '../../dockerfile/path-pattern.ts';
import type { Selection } from '../../dockerfile/stage-scope.ts';

export interface ContextEntry {
  /** On this machine. No link lies on the way to it. */
  location: string;
  stats: Stats;
  target?: string;
}

/** By their names in the archive. */
export type Entries = Map<string, ContextEntry>;

export interface ContextLimits {
  maxBytes: number;
  maxEntries: number;
}

/** As Linux allows. */
const MAX_LINKS = 40;
const LEAVE_OUT = 'List what the build does not need in .dockerignore.';

const namesOf = (path: string): string[] => cleanPath(path).split('/').filter(Boolean);

/** A directory stays in sight if an exception may keep something in it. */
function isHidden(rules: IgnoreRules, names: string[], isDirectory = false): boolean {
  return names.length > 0 && rules.ignores(names) && !(isDirectory && rules.mayKeepBelow(names));
}

class Gathered {
  readonly entries: Entries = new Map();
  readonly #limits: ContextLimits;
  #bytes = 0;

  constructor(limits: ContextLimits) {
    this.#limits = limits;
  }

  add(name: string, location: string, stats: Stats): void {
    if (name === '' || this.entries.has(name)) return;
    this.entries.set(name, { location, stats, target: stats.isSymbolicLink() ? readlinkSync(location) : undefined });
    const { maxBytes, maxEntries } = this.#limits;
    if (stats.isFile() && (this.#bytes += stats.size) > maxBytes) {
      throw new StockadeError('too_large', `With ${name}, the files are larger than ${formatBytes(maxBytes)}`, {
        hint: `${LEAVE_OUT} The server's limit is build.maxUpload.`,
      });
    }
    if (this.entries.size > maxEntries)
      throw new StockadeError('too_large', `With ${name}, there are more than ${maxEntries} files`, {
        hint: LEAVE_OUT,
      });
  }
}

/** One source on its way into an archive. */
interface Walk {
  gathered: Gathered;
  excludes: IgnoreRules;
  /** How many names lead to the source. Exclusions start there. */
  depth: number;
}

/** The directory that a build copies from. What it ignores does not exist, and a link leads only to what is inside it. */
export class ContextTree {
  readonly #root: string;
  readonly #ignored: IgnoreRules;
  readonly #limits: ContextLimits;

  constructor(root: string, ignored: IgnoreRules, limits: ContextLimits) {
    this.#root = root;
    this.#ignored = ignored;
    this.#limits = limits;
  }

  select({ patterns, excludes: excluded = [], parents }: Selection): { entries: Entries; matched: string[] } {
    const gathered = new Gathered(this.#limits);
    const excludes = IgnoreRules.of(excluded);
    const take = (names: string[]): boolean => {
      const real = this.#resolve(names);
      if (!real && this.#isLink(names) && !excludes.ignores(names.slice(-1))) throw this.#notFound(names.join('/'));
      if (!real) return false;
      const stats = lstatSync(this.#locate(real));
      if (!stats.isDirectory() && excludes.ignores(names.slice(-1))) return false;
      if (!this.#walk({ gathered, excludes, depth: real.length }, real, names.join('/'), stats)) return false;
      if (parents) this.#addParents(gathered, names);
      return true;
    };
    const matched = patterns.filter((pattern) => {
      const found = this.#glob(namesOf(pattern), [], parents).filter(take);
      if (found.length === 0 && !hasWildcard(pattern) && excluded.length === 0) throw this.#notFound(pattern);
      return found.length > 0;
    });
    return { entries: gathered.entries, matched };
  }

  #locate(names: string[]): string {
    return `${this.#root}/${names.join('/')}`;
  }

  /** Follows links as if the context were the whole filesystem. Undefined if the path leads nowhere. */
  #resolve(path: string[], ignored = this.#ignored): string[] | undefined {
    const ahead = [...path];
    let names: string[] = [];
    let links = 0;
    for (let name = ahead.shift(); name !== undefined; name = ahead.shift()) {
      if (name === '..') names.pop();
      if (['', '.', '..'].includes(name)) continue;
      const location = this.#locate([...names, name]);
      const stats = tolerating(['ENOENT', 'ENOTDIR'], () => lstatSync(location));
      if (!stats || isHidden(ignored, [...names, name], stats.isDirectory())) return undefined;
      if (stats.isSymbolicLink()) {
        if (++links > MAX_LINKS) return undefined;
        const target = readlinkSync(location);
        if (target.startsWith('/')) names = [];
        ahead.unshift(...target.split('/'));
      } else names.push(name);
    }
    return names;
  }

  #isLink(names: string[]): boolean {
    const above = this.#resolve(names.slice(0, -1));
    const path = above && [...above, ...names.slice(-1)];
    if (!path || this.#ignored.ignores(path)) return false;
    return tolerating(['ENOENT', 'ENOTDIR'], () => lstatSync(this.#locate(path)).isSymbolicLink()) ?? false;
  }

  #glob([pattern, ...rest]: string[], above: string[], isDeep = false): string[][] {
    if (pattern === undefined) return [above];
    if (!hasWildcard(pattern)) return this.#glob(rest, [...above, pattern], isDeep);
    const real = this.#resolve(above);
    const children = real && tolerating(['ENOTDIR'], () => readdirSync(this.#locate(real), { withFileTypes: true }));
    if (!children) return [];
    if (isDeep && pattern === '**' && rest.length > 0) {
      const below = children.filter((child) => child.isDirectory());
      return this.#glob(rest, above, true).concat(
        below.flatMap(({ name }) => this.#glob([pattern, ...rest], [...above, name], true)),
      );
    }
    const matches = namePattern(pattern);
    return children.flatMap(({ name }) => (matches(name) ? this.#glob(rest, [...above, name], isDeep) : []));
  }

  /** Says whether anything was taken. Sockets, pipes and devices hold no data, and are left out. */
  #walk(walk: Walk, names: string[], name: string, stats: Stats): boolean {
    const { gathered, excludes, depth } = walk;
    const location = this.#locate(names);
    let isKept = stats.isFile() || stats.isSymbolicLink();
    if (stats.isDirectory()) {
      isKept = !isHidden(this.#ignored, names) && !isHidden(excludes, names.slice(depth));
      for (const child of readdirSync(location, { withFileTypes: true })) {
        const path = [...names, child.name];
        const isDirectory = child.isDirectory();
        if (isHidden(this.#ignored, path, isDirectory) || isHidden(excludes, path.slice(depth), isDirectory)) continue;
        const childName = name ? `${name}/${child.name}` : child.name;
        if (this.#walk(walk, path, childName, statChild(location, child.name))) isKept = true;
      }
    }
    if (isKept) gathered.add(name, location, stats);
    return isKept;
  }

  #addParents(gathered: Gathered, names: string[]): void {
    for (let depth = 1; depth < names.length; depth++) {
      const location = this.#locate(this.#resolve(names.slice(0, depth)) ?? []);
      gathered.add(names.slice(0, depth).join('/'), location, lstatSync(location));
    }
  }

  #notFound(path: string): StockadeError {
    const names = namesOf(path);
    let hint = `Sources start at the build's directory, ${this.#root.replace(/\/$/, '') || '/'}.`;
    if (/^\.\.(\/|$)/.test(path))
      hint = 'Nothing above that can be copied. Build from higher up, and name the file with -f.';
    else if (this.#resolve(names, IgnoreRules.of([])))
      hint = 'The .dockerignore leaves it out, or it is no ordinary file.';
    else if (tolerating(['ENOENT', 'ENOTDIR', 'ELOOP'], () => lstatSync(this.#locate(names))))
      hint = 'A link is followed only to what is inside the context. Copy the files there.';
    return new StockadeError('not_found', `${path} is not in the build's context`, { hint });
  }
}

function statChild(directory: string, name: string): Stats {
  const stats = lstatSync(`${directory}/${name}`, { throwIfNoEntry: !name.includes('\uFFFD') });
  if (stats) return stats;
  throw new StockadeError('invalid_argument', `The name of ${directory}/${name} is not UTF-8`, {
    hint: 'Rename it, or list it in .dockerignore.',
  });
}
