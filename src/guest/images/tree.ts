import * as fs from 'node:fs';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { rawName, rawPath } from '../../core/tree-pack.ts';
import { shown } from './tar-entry.ts';
import { MAX_PATH_BYTES } from './tar-fields.ts';

const MAX_LINKS = 40;
const MAX_REMEMBERED = 10_000;
/** The kernel takes paths of less than 4096 bytes. */
const MAX_DIRECT_BYTES = 4000;
const MAX_ANCHORS = 16;

/** The kernel's files and the agent's own are mounted here, over whatever the image has. */
const LIVE = /^\/(?:(?:proc|sys|dev)(?:\/|$)|\.stockade)/;

export const parentOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf('/'), 0));
export const nameOf = (path: string): string => path.slice(path.lastIndexOf('/') + 1);

/**
 * The files under one directory, seen as if that were the root. Paths are as in `TarEntry`. A path is *real* if no
 * directory on it is a link: only `resolve`, `directory` and `locate` take one that may not be.
 */
export class Tree {
  readonly #root: string;
  /** The real paths of directories that exist. */
  readonly #directories = new Map<string, string>();
  readonly #anchors: number[] = [];

  private constructor(root: string) {
    this.#root = rawName(fs.realpathSync.native(root)).replace(/\/$/, '');
  }

  static async use<T>(root: string, work: (tree: Tree) => Promise<T> | T): Promise<T> {
    const tree = new Tree(root);
    try {
      return await work(tree);
    } finally {
      for (const fd of tree.#anchors) fs.closeSync(fd);
    }
  }

  /** What to give the kernel. A path that is too long for it is reached through an open directory, for a short while. */
  at(real: string): Buffer {
    let path = this.#root + real || '/';
    if (real.length >= MAX_PATH_BYTES) {
      throw new StockadeError('invalid_argument', `${shown(real)} is longer than ${MAX_PATH_BYTES} bytes`);
    }
    while (path.length > MAX_DIRECT_BYTES) {
      const cut = path.lastIndexOf('/', MAX_DIRECT_BYTES);
      // The kernel refuses a name that is this long by itself.
      if (cut < MAX_DIRECT_BYTES / 2) break;
      const fd = fs.openSync(rawPath(path.slice(0, cut)), fs.constants.O_DIRECTORY);
      if (this.#anchors.push(fd) > MAX_ANCHORS) fs.closeSync(this.#anchors.shift() as number);
      path = `/proc/self/fd/${fd}${path.slice(cut)}`;
    }
    return rawPath(path);
  }

  isLive(real: string): boolean {
    return this.#root === '' && LIVE.test(real);
  }

  stat(real: string): fs.Stats | undefined {
    return tolerating(['ENOENT', 'ENOTDIR'], () => fs.lstatSync(this.at(real), { throwIfNoEntry: false }));
  }

  children(real: string): string[] {
    const paths = fs.readdirSync(this.at(real), 'latin1').map((name) => `${real}/${name}`);
    return paths.filter((path) => !this.isLive(path)).sort();
  }

  /** Follows every link, as the kernel would after a `chroot`. What does not exist is kept as it is written. */
  resolve(path: string): string {
    const known = this.#directories.get(parentOf(path));
    const pending = known === undefined ? path.split('/').reverse() : [nameOf(path)];
    let real = known ?? '';
    for (let links = 0, name = pending.pop(); name !== undefined; name = pending.pop()) {
      if (name === '' || name === '.') continue;
      real = name === '..' ? parentOf(real) : `${real}/${name}`;
      if (this.isLive(real) || !this.stat(real)?.isSymbolicLink()) continue;
      if (++links > MAX_LINKS) throw new StockadeError('invalid_argument', `The links in ${shown(path)} form a loop`);
      const target = fs.readlinkSync(this.at(real), 'latin1');
      real = target.startsWith('/') ? '' : parentOf(real);
      pending.push(...target.split('/').reverse());
    }
    return real;
  }

  /** The real path of a directory. With `onMade`, those that are missing are made, except under a live mount. */
  directory(path: string, onMade?: (real: string) => void): string {
    const known = this.#directories.get(path);
    if (known !== undefined) return known;
    const real = this.resolve(path);
    if (this.isLive(real)) return real;
    const missing: string[] = [];
    let nearest = real;
    for (; nearest !== '' && !this.stat(nearest); nearest = parentOf(nearest)) missing.push(nearest);
    const isBlocked = !this.stat(nearest)?.isDirectory();
    if (!onMade && (isBlocked || missing.length > 0)) return real;
    if (isBlocked)
      throw new StockadeError('invalid_argument', `${shown(nearest)} is in the way: it is not a directory`);
    for (const dir of missing.reverse()) {
      fs.mkdirSync(this.at(dir), 0o755);
      onMade?.(dir);
    }
    if (this.#directories.size === MAX_REMEMBERED) this.#directories.clear();
    this.#directories.set(path, real);
    return real;
  }

  /** The real path of an entry, which is not followed if it is a link. */
  locate(path: string, onMade?: (real: string) => void): string {
    if (path === '' || this.isLive(path)) return path;
    return `${this.directory(parentOf(path), onMade)}/${nameOf(path)}`;
  }

  /** A path and all below it, parents first. Links are not followed. */
  *walk(real: string): Generator<{ path: string; stats: fs.BigIntStats }> {
    const pending = [real];
    for (let path = pending.pop(); path !== undefined; path = pending.pop()) {
      const stats = fs.lstatSync(this.at(path), { bigint: true });
      yield { path, stats };
      if (stats.isDirectory()) for (const child of this.children(path).reverse()) pending.push(child);
    }
  }

  remove(real: string): void {
    const existing = this.stat(real);
    if (!existing) return;
    if (!existing.isFile()) this.#directories.clear();
    const directories: string[] = [];
    for (const { path, stats } of this.walk(real)) {
      if (stats.isDirectory()) directories.push(path);
      else fs.unlinkSync(this.at(path));
    }
    for (const path of directories.reverse()) fs.rmdirSync(this.at(path));
  }
}
