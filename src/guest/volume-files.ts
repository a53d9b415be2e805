import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { EARLIEST_MS, LATEST_MS } from '../channel/protocol.ts';
import type { Attributes, InVolume, VolumeEntry, VolumeRequests } from '../channel/volume-calls.ts';
import { draftName } from '../core/draft-name.ts';
import { errnoOf, StockadeError, tolerating } from '../core/errors.ts';
import { GUEST_USER } from '../core/host-paths.ts';
import { packTree } from '../core/tree-pack.ts';
import { unpackTree } from '../core/tree-unpack.ts';
import { type Exchange, explain } from './exchange.ts';
import { VANISHED, walk } from './file-entries.ts';
import type { Files } from './files.ts';
import { giveName, O_PATH, O_TMPFILE, openInRoot, pathOf, syncFilesystem } from './volume-paths.ffi.ts';

const { O_RDONLY, O_WRONLY, O_DIRECTORY, O_NOFOLLOW } = fs.constants;
const MAX_LINKS = 40;
const fsync = promisify(fs.fsync);

/** A name in a directory that is held open. */
interface Place {
  directory: number;
  name: string;
  path: string;
}

function entryAt(location: string | Buffer, path: string, stats = fs.lstatSync(location)): VolumeEntry {
  const time = (ms: number): number => Math.min(Math.max(ms, EARLIEST_MS), LATEST_MS);
  const target = stats.isSymbolicLink() ? fs.readlinkSync(location) : undefined;
  return {
    ...{ path, target, size: stats.size, mode: stats.mode & 0o7777, uid: stats.uid, gid: stats.gid },
    type: target !== undefined ? 'symlink' : stats.isDirectory() ? 'directory' : stats.isFile() ? 'file' : 'unknown',
    ...{ atimeMs: time(stats.atimeMs), mtimeMs: time(stats.mtimeMs), ctimeMs: time(stats.ctimeMs) },
  };
}

/** One call on a volume. Sandboxes change the volume meanwhile, so each path is resolved once, to a descriptor. */
export class VolumeFiles {
  readonly #files: Files;
  readonly #path: string;
  readonly #exchange: Exchange;
  readonly #held: number[] = [];
  readonly #root: number;

  constructor(files: Files, { root, path }: InVolume, exchange: Exchange) {
    this.#files = files;
    this.#path = path;
    this.#exchange = exchange;
    this.#root = this.#hold(fs.openSync(root, O_RDONLY | O_DIRECTORY));
  }

  async serve<T>(call: (volume: VolumeFiles) => T | Promise<T>): Promise<T> {
    try {
      return await call(this);
    } catch (error) {
      throw this.#explain(error);
    } finally {
      for (const fd of this.#held) fs.closeSync(fd);
    }
  }

  stat(): VolumeEntry {
    return entryAt(this.#existing().path, this.#path);
  }

  async list(depth: number): Promise<void> {
    const start = pathOf(this.#open(this.#path, O_RDONLY | O_DIRECTORY));
    for (const { path } of walk(Buffer.from(start), depth)) {
      const entry = tolerating(VANISHED, () => entryAt(path, join(this.#path, String(path).slice(start.length))));
      if (entry) await this.#exchange.message(entry);
    }
  }

  read(range: VolumeRequests['volumeRead']['range']): Promise<void> {
    return this.#files.read({ user: 'root', path: pathOf(this.#open(this.#path, O_PATH)), range }, this.#exchange);
  }

  /** The file has no name until it is whole and on disk, so a failure at any point leaves what was there. */
  async write({ force, uid, gid, mode }: VolumeRequests['volumeWrite']): Promise<VolumeEntry> {
    if (force) this.#makeParents(this.#path, { uid, gid });
    const { directory, name, path } = force ? this.#pastLinks() : this.#place(this.#path);
    const old = fs.lstatSync(path, { throwIfNoEntry: false });
    if (old?.isDirectory()) throw new StockadeError('invalid_argument', `${this.#path} is a directory`);
    if (old && !force)
      throw new StockadeError('already_exists', `${this.#path} already exists`, { hint: 'Set force to replace it.' });
    const file = this.#hold(fs.openSync(pathOf(directory), O_TMPFILE | O_WRONLY, 0o600));
    for await (const bytes of this.#exchange.input()) fs.writeFileSync(file, bytes);
    fs.fchownSync(file, uid ?? old?.uid ?? GUEST_USER.uid, gid ?? old?.gid ?? GUEST_USER.gid);
    fs.fchmodSync(file, mode ?? (old ? old.mode & 0o777 : 0o644));
    await fsync(file);
    if (force) replace(file, { directory, name, path });
    else giveName(file, directory, name);
    await fsync(directory);
    return entryAt(path, this.#path, fs.fstatSync(file));
  }

  makeDir({ force, uid, gid, mode }: VolumeRequests['volumeMakeDir']): VolumeEntry {
    if (force) this.#makeParents(this.#path, { uid, gid });
    tolerating(force ? ['EEXIST'] : [], () => this.#makeDirectory(this.#path, { uid, gid, mode }));
    const made = this.#open(this.#path, O_RDONLY | O_DIRECTORY);
    fs.fsyncSync(made);
    return entryAt(pathOf(made), this.#path, fs.fstatSync(made));
  }

  change({ uid = -1, gid = -1, mode }: Attributes): VolumeEntry {
    const path = pathOf(this.#open(this.#path, O_PATH));
    // A change of owner clears the set-id bits, so it comes first.
    if (uid >= 0 || gid >= 0) fs.chownSync(path, uid, gid);
    if (mode !== undefined) fs.chmodSync(path, mode);
    return entryAt(path, this.#path, fs.statSync(path));
  }

  async remove(): Promise<void> {
    if (this.#path === '/') throw new StockadeError('invalid_argument', 'The root of a volume cannot be removed');
    const { directory, path } = this.#existing();
    await this.#files.remove({ user: 'root', path });
    await fsync(directory);
  }

  async pack(): Promise<void> {
    const source = fs.readlinkSync(pathOf(this.#open(this.#path, O_PATH)));
    for (const frames of packTree(source)) await this.#exchange.send(frames);
  }

  async unpack({ name, isDirectory }: VolumeRequests['volumeUnpack']): Promise<void> {
    this.#makeParents(isDirectory ? `${this.#path}/x` : this.#path, {});
    const into = tolerating(['ENOENT', 'ENOTDIR'], () => this.#open(this.#path, O_RDONLY | O_DIRECTORY));
    const root = into === undefined ? this.#place(this.#path).path : `${pathOf(into)}/${name ?? '.'}`;
    await unpackTree(this.#exchange.frames, root, { owner: GUEST_USER });
    syncFilesystem(this.#root);
  }

  #hold(fd: number): number {
    this.#held.push(fd);
    return fd;
  }

  #open(path: string, flags: number): number {
    return this.#hold(openInRoot(this.#root, path, flags));
  }

  #place(path: string): Place {
    const isName = !['', '.', '..'].includes(basename(path));
    const directory = this.#open(isName ? dirname(path) : path, O_RDONLY | O_DIRECTORY);
    const name = isName ? basename(path) : '.';
    return { directory, name, path: `${pathOf(directory)}/${name}` };
  }

  #existing(): Place {
    const place = tolerating(['ENOTDIR'], () => this.#place(this.#path));
    if (place && fs.lstatSync(place.path, { throwIfNoEntry: false })) return place;
    throw new StockadeError('not_found', `${this.#path}: no such file or directory`);
  }

  /** Where the path leads, if it ends in a link. Nothing need be there. */
  #pastLinks(): Place {
    for (let path = this.#path, links = 0; links <= MAX_LINKS; links++) {
      const place = this.#place(path);
      const target = tolerating(['ENOENT', 'EINVAL'], () => fs.readlinkSync(place.path));
      if (target === undefined) return place;
      path = target.startsWith('/') ? target : `${dirname(path)}/${target}`;
    }
    throw new StockadeError('invalid_argument', `${this.#path}: its links form a loop`);
  }

  #makeParents(path: string, owner: Attributes): void {
    const parent = dirname(path);
    if (tolerating(['ENOENT'], () => this.#open(parent, O_PATH | O_DIRECTORY)) !== undefined) return;
    this.#makeParents(parent, owner);
    tolerating(['EEXIST'], () => this.#makeDirectory(parent, owner));
  }

  #makeDirectory(path: string, { uid = GUEST_USER.uid, gid = GUEST_USER.gid, mode = 0o755 }: Attributes): void {
    const place = this.#place(path);
    fs.mkdirSync(place.path, 0o700);
    const made = fs.openSync(place.path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    try {
      fs.fchownSync(made, uid, gid);
      fs.fchmodSync(made, mode);
    } finally {
      fs.closeSync(made);
      fs.closeSync(this.#held.pop() as number);
    }
  }

  /** The caller knows nothing of the workbench, or of its descriptors. */
  #explain(error: unknown): StockadeError {
    if (errnoOf(error) === 'ENOSPC') {
      const hint = 'Remove something from it, or make a larger one.';
      return new StockadeError('disk_full', `${this.#path}: the volume is full`, { hint });
    }
    if (errnoOf(error)) Object.assign(error as Error, { path: this.#path });
    const { code, message } = explain(error, this.#path);
    return new StockadeError(
      code,
      message.replace(/^\/proc\/self\/fd\/\d+(?= )/, () => this.#path).replace(/^\/proc\/self\/fd\/\d+(\/\.)?\//, ''),
    );
  }
}

/** Linux cannot link over a name that is taken. */
function replace(file: number, { directory, name, path }: Place): void {
  if (tolerating(['EEXIST'], () => giveName(file, directory, name) ?? true)) return;
  const draft = draftName();
  giveName(file, directory, draft);
  try {
    fs.renameSync(`${pathOf(directory)}/${draft}`, path);
  } finally {
    fs.rmSync(`${pathOf(directory)}/${draft}`, { force: true });
  }
}
