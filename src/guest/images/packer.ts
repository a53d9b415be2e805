import * as fs from 'node:fs';
import { KiB } from '../../core/units.ts';
import { findExtents, prefetch, readXattrs } from './inodes.ffi.ts';
import { bytesIn } from './tar-entry.ts';
import { TarWriter, type WrittenEntry } from './tar-writer.ts';
import type { Tree } from './tree.ts';

const READ = fs.constants.O_RDONLY | fs.constants.O_NOFOLLOW | fs.constants.O_NONBLOCK;
const AHEAD = { entries: 256, bytesEach: 128 * KiB };

/** An overlay keeps its own marks under this prefix, and doubles its last word for a guest's attribute of such a name. */
const OVERLAY = 'user.overlay.';
const ESCAPED = `${OVERLAY}overlay.`;

function typeOf(stats: fs.BigIntStats): WrittenEntry['type'] | undefined {
  if (stats.isFile()) return 'file';
  if (stats.isDirectory()) return 'directory';
  if (stats.isSymbolicLink()) return 'symlink';
  if (stats.isFIFO()) return 'fifo';
  return stats.isCharacterDevice() && stats.rdev === 0n ? 'whiteout' : undefined;
}

function bareEntry(path: string, type: WrittenEntry['type'], stats: fs.BigIntStats): WrittenEntry {
  const [mode, uid, gid] = [Number(stats.mode) & 0o7777, Number(stats.uid), Number(stats.gid)];
  return { path, type, mode, uid, gid, mtimeNs: stats.mtimeNs, size: 0, xattrs: new Map() };
}

/** Turns the files of a tree into an archive in the `own` format. Sockets and devices hold no data and are left out. */
export class Packer {
  readonly #tree: Tree;
  readonly #isRawLayer: boolean;
  readonly #writer = new TarWriter();
  /** The first name of each file that has several. */
  readonly #linked = new Map<string, string>();

  constructor(tree: Tree, { isRawLayer }: { isRawLayer: boolean }) {
    this.#tree = tree;
    this.#isRawLayer = isRawLayer;
  }

  *add(path: string, real: string, stats: fs.BigIntStats): Generator<Buffer> {
    const type = typeOf(stats);
    if (!type || path === '') return;
    const entry = this.#describe(path, real, type, stats);
    if (entry.type !== 'file' || stats.size === 0n) return yield* this.#writer.add(entry);
    const fd = fs.openSync(this.#tree.at(real), READ);
    try {
      entry.size = Number(stats.size);
      const extents = stats.blocks * 512n < stats.size ? findExtents(fd, entry.size) : undefined;
      if (extents && bytesIn(extents) < entry.size) entry.extents = extents;
      yield* this.#writer.add(entry, fd);
    } finally {
      fs.closeSync(fd);
    }
  }

  /** An entry with the name and nothing else. */
  mention(path: string, stats: fs.BigIntStats): Generator<Buffer> {
    return this.#writer.add(bareEntry(path, stats.isDirectory() ? 'directory' : 'file', stats));
  }

  finish(): Generator<Buffer> {
    return this.#writer.finish(this.#describe('', '', 'directory', fs.lstatSync(this.#tree.at(''), { bigint: true })));
  }

  #describe(path: string, real: string, type: WrittenEntry['type'], stats: fs.BigIntStats): WrittenEntry {
    const entry = bareEntry(path, type, stats);
    // All the whiteouts of a layer are links to one inode.
    if (type === 'whiteout') return entry;
    if (type !== 'directory' && stats.nlink > 1n) {
      const inode = `${stats.dev} ${stats.ino}`;
      const target = this.#linked.get(inode);
      if (target !== undefined) return { ...entry, type: 'hardlink', target };
      this.#linked.set(inode, path);
    }
    if (type === 'symlink') entry.target = fs.readlinkSync(this.#tree.at(real), 'latin1');
    for (const [name, value] of readXattrs(this.#tree.at(real))) {
      if (!this.#isRawLayer || !name.startsWith(OVERLAY)) entry.xattrs.set(name, value);
      else if (name.startsWith(ESCAPED)) entry.xattrs.set(OVERLAY + name.slice(ESCAPED.length), value);
      else if (name === `${OVERLAY}opaque`) entry.opaque = value === 'y' && type === 'directory';
    }
    return entry;
  }
}

/** As `Tree.walk`. Small files that are not cached would otherwise each wait for the disk in turn. */
export function* walkReadingAhead(tree: Tree, real: string): ReturnType<Tree['walk']> {
  const waiting = [];
  for (const found of tree.walk(real)) {
    if (found.stats.isFile() && found.stats.blocks > 0n) {
      const fd = fs.openSync(tree.at(found.path), READ);
      prefetch(fd, AHEAD.bytesEach);
      fs.closeSync(fd);
    }
    if (waiting.push(found) === 2 * AHEAD.entries) yield* waiting.splice(0, AHEAD.entries);
  }
  yield* waiting;
}

export function* packLayer(tree: Tree): Generator<Buffer> {
  const packer = new Packer(tree, { isRawLayer: true });
  for (const { path, stats } of walkReadingAhead(tree, '')) yield* packer.add(path, path, stats);
  yield* packer.finish();
}
