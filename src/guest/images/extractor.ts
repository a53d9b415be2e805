import * as fs from 'node:fs';
import type { Unpacked } from '../../channel/protocol.ts';
import { tolerating } from '../../core/errors.ts';
import type { Owner } from '../../core/tree-unpack.ts';
import { MAX_ID } from '../accounts.ts';
import type { Allowance } from './allowance.ts';
import { isKeptXattr, makeFifo, readXattrs, removeXattr, setModified, setXattr } from './inodes.ffi.ts';
import { type ReadEntry, refused, shown, type TarEntry } from './tar-entry.ts';
import type { Tree } from './tree.ts';

const NOBODY = 65_534;
const [SETUID, SETGID] = [0o4000, 0o2000];
const DEFAULT_ACL = 'system.posix_acl_default';
/** An attribute that this kind of file cannot have, or that names an id which the sandbox lacks. */
const UNSETTABLE = ['ENOTSUP', 'EPERM', 'EINVAL', 'EOVERFLOW'];

/** Writes entries into a tree. Whatever holds an entry's name is replaced and never followed, but directories merge. */
export class Extractor {
  readonly #tree: Tree;
  readonly #allowance: Allowance;
  readonly #owner: Owner;
  /** Making a child would change a directory's time, and inherit its default ACL. */
  readonly #unfinished = new Map<string, { mtimeNs: bigint; defaultAcl: string | undefined }>();
  readonly #leftOut = new Set<string>();
  #skipped = 0;
  #remapped = 0;

  /** `owner` gets the directories that an archive needs and does not list. */
  constructor(tree: Tree, allowance: Allowance, owner: Owner = { uid: 0, gid: 0 }) {
    this.#tree = tree;
    this.#allowance = allowance;
    this.#owner = owner;
  }

  readonly #onMade = (real: string): void => {
    this.#allowance.spendEntry();
    fs.lchownSync(this.#tree.at(real), this.#owner.uid, this.#owner.gid);
  };

  makeDirectory(path: string): void {
    this.#tree.directory(path, this.#onMade);
  }

  /** Gives the real path, unless the entry was left out. */
  async put(entry: ReadEntry): Promise<string | undefined> {
    const tree = this.#tree;
    const real = tree.locate(entry.path, this.#onMade);
    const original = entry.type === 'hardlink' ? tree.locate(entry.target as string) : undefined;
    const isLinkToNothing = original !== undefined && (tree.isLive(original) || this.#leftOut.has(original));
    if (entry.type === 'device' || entry.type === 'whiteout' || tree.isLive(real) || isLinkToNothing) {
      if (!tree.isLive(real)) this.#leftOut.add(real);
      this.#skipped++;
      return undefined;
    }
    if (real === '' && entry.type !== 'directory') throw refused('its root is not a directory');
    this.#leftOut.delete(real);
    try {
      if (entry.type === 'directory') this.#directory(real, entry);
      else if (original !== undefined) this.#hardLink(real, original);
      else {
        tree.remove(real);
        if (entry.type === 'file') await this.#file(real, entry);
        else this.#special(real, entry);
      }
    } catch (error) {
      throw Object.assign(error as Error, { path: shown(entry.path) });
    }
    return real;
  }

  finish(): Unpacked {
    const tree = this.#tree;
    for (const [real, { mtimeNs, defaultAcl }] of this.#unfinished) {
      // A later entry may have put a link on the way to it.
      if (tree.directory(real) !== real || !tree.stat(real)?.isDirectory()) continue;
      if (defaultAcl !== undefined) this.#setXattr(real, DEFAULT_ACL, defaultAcl);
      setModified(tree.at(real), mtimeNs);
    }
    const { entries, bytes } = this.#allowance;
    return { entries, bytes, skipped: this.#skipped, remapped: this.#remapped };
  }

  #directory(real: string, entry: TarEntry): void {
    const tree = this.#tree;
    if (tree.stat(real)?.isDirectory()) {
      for (const name of readXattrs(tree.at(real)).keys()) removeXattr(tree.at(real), name);
    } else {
      tree.remove(real);
      fs.mkdirSync(tree.at(real), 0o700);
    }
    this.#label(real, entry);
    this.#unfinished.set(real, { mtimeNs: entry.mtimeNs, defaultAcl: entry.xattrs.get(DEFAULT_ACL) });
  }

  #hardLink(real: string, original: string): void {
    const tree = this.#tree;
    if (real !== original) tree.remove(real);
    if (tree.stat(original)?.isDirectory() !== false) {
      throw refused(`${shown(real)} is a hard link to ${shown(original)}, where there is no file`);
    }
    if (real !== original) fs.linkSync(tree.at(original), tree.at(real));
  }

  #special(real: string, entry: TarEntry): void {
    if (entry.type === 'fifo') makeFifo(this.#tree.at(real));
    else fs.symlinkSync(Buffer.from(entry.target as string, 'latin1'), this.#tree.at(real));
    this.#label(real, entry);
    setModified(this.#tree.at(real), entry.mtimeNs);
  }

  async #file(real: string, entry: ReadEntry): Promise<void> {
    const fd = fs.openSync(this.#tree.at(real), 'wx', 0o600);
    try {
      const extents = (entry.extents ?? [{ start: 0, length: Infinity }]).values();
      let [position, room] = [0, 0];
      for await (const bytes of entry.content) {
        for (let at = 0; at < bytes.length; ) {
          if (room === 0) ({ start: position, length: room } = extents.next().value as { start: 0; length: 0 });
          const written = fs.writeSync(fd, bytes, at, Math.min(bytes.length - at, room), position);
          at += written;
          position += written;
          room -= written;
        }
      }
      if (entry.extents) fs.ftruncateSync(fd, entry.size);
      this.#label(real, entry, fd);
      setModified(fd, entry.mtimeNs);
    } finally {
      fs.closeSync(fd);
    }
  }

  /** In this order, since a change of owner drops capabilities and the setuid bit. */
  #label(real: string, { type, uid, gid, mode, xattrs }: TarEntry, fd?: number): void {
    const [user, group] = [uid > MAX_ID ? NOBODY : uid, gid > MAX_ID ? NOBODY : gid];
    if (user !== uid || group !== gid) this.#remapped++;
    if (fd === undefined) fs.lchownSync(this.#tree.at(real), user, group);
    else fs.fchownSync(fd, user, group);
    for (const [name, value] of xattrs)
      if (isKeptXattr(name) && name !== DEFAULT_ACL) this.#setXattr(real, name, value);
    const kept = mode & ~(user === uid ? 0 : SETUID) & ~(group === gid ? 0 : SETGID);
    if (fd !== undefined) fs.fchmodSync(fd, kept);
    else if (type !== 'symlink') fs.chmodSync(this.#tree.at(real), kept);
  }

  #setXattr(real: string, name: string, value: string): void {
    if (!tolerating(UNSETTABLE, () => setXattr(this.#tree.at(real), name, value) ?? true)) this.#skipped++;
  }
}
