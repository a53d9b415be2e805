import * as fs from 'node:fs';
import { dirname } from 'node:path';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { rawName } from '../../core/tree-pack.ts';
import type { Owner } from '../../core/tree-unpack.ts';
import { MiB } from '../../core/units.ts';
import type { Tree } from './tree.ts';

const MAX_TEXT_BYTES = 16 * MiB;

/** The small text files of an image, which may be missing, or be links that lead nowhere. Text is raw, as names are. */
export class ImageFiles {
  readonly tree: Tree;
  hasChanged = false;

  constructor(tree: Tree) {
    this.tree = tree;
  }

  stat(path: string): fs.Stats | undefined {
    return this.tree.stat(this.tree.resolve(rawName(path)));
  }

  read(path: string): string | undefined {
    const stats = this.stat(path);
    if (!stats?.isFile()) return undefined;
    if (stats.size > MAX_TEXT_BYTES) throw new StockadeError('too_large', `The image's ${path} is larger than 16MiB`);
    return fs.readFileSync(this.tree.at(this.tree.resolve(rawName(path))), 'latin1');
  }

  /** A file that already has this text is left alone, so that it does not enter another layer. */
  write(path: string, text: string, mode = 0o644): void {
    const old = this.read(path);
    if (old === text) return;
    this.hasChanged = true;
    this.makeDirectory(dirname(path));
    const real = old === undefined ? this.tree.locate(rawName(path)) : this.tree.resolve(rawName(path));
    if (old === undefined) this.tree.remove(real);
    fs.writeFileSync(this.tree.at(real), text, { encoding: 'latin1', mode });
  }

  /** Changes a file, if the image has it. */
  edit(path: string, change: (text: string) => string): void {
    const text = this.read(path);
    if (text !== undefined) this.write(path, change(text));
  }

  removeIfLink(path: string): void {
    const real = this.tree.locate(rawName(path));
    if (!this.tree.stat(real)?.isSymbolicLink()) return;
    this.hasChanged = true;
    this.tree.remove(real);
  }

  /** Gives its real path. Only the directories that are new get the owner. */
  makeDirectory(path: string, owner?: Owner): string {
    return this.tree.directory(rawName(path), (real) => {
      this.hasChanged = true;
      if (owner) this.own(real, owner);
    });
  }

  setMode(real: string, mode: number): void {
    if (((this.tree.stat(real)?.mode as number) & 0o7777) === mode) return;
    this.hasChanged = true;
    fs.chmodSync(this.tree.at(real), mode);
  }

  own(real: string, { uid, gid }: Owner): void {
    this.hasChanged = true;
    tolerating(['ENOENT'], () => fs.lchownSync(this.tree.at(real), uid, gid));
  }
}
