import { join, relative } from 'node:path';
import type { FileEvent } from '../channel/protocol.ts';
import { errnoOf, StockadeError, tolerating } from '../core/errors.ts';
import { libcCall, O_CLOEXEC } from '../core/libc.ffi.ts';
import { Source } from './descriptors.ffi.ts';
import { VANISHED, walk } from './file-entries.ts';

const inotifyInit = libcCall('inotify_init1', 'int', 'int');
const addWatch = libcCall('inotify_add_watch', 'int', 'int, str, uint32_t');
const removeWatch = libcCall('inotify_rm_watch', 'int', 'int, int');

const IN = {
  MODIFY: 0x2,
  ATTRIB: 0x4,
  MOVED_FROM: 0x40,
  MOVED_TO: 0x80,
  CREATE: 0x100,
  DELETE: 0x200,
  OVERFLOW: 0x4000,
  IGNORED: 0x8000,
  ISDIR: 0x4000_0000,
};

/** `fs.watch` cannot tell these apart. */
const EVENT_TYPES: [number, FileEvent['type']][] = [
  [IN.CREATE | IN.MOVED_TO, 'create'],
  [IN.MODIFY, 'write'],
  [IN.DELETE, 'remove'],
  [IN.MOVED_FROM, 'rename'],
  [IN.ATTRIB, 'chmod'],
];
const WATCHED = EVENT_TYPES.reduce((mask, [bits]) => mask | bits, 0);
const HEADER_BYTES = 16;

/** Changes under a directory. Events wait in the kernel's bounded queue until they are taken. */
export class DirectoryWatch {
  readonly #root: string;
  readonly #recursive: boolean;
  readonly #source: Source;
  readonly #directories = new Map<number, string>();
  readonly #buffer = Buffer.allocUnsafeSlow(8192);
  #wake: (() => void) | undefined;

  constructor(root: string, recursive: boolean) {
    this.#root = root;
    this.#recursive = recursive;
    this.#source = new Source(inotifyInit(O_CLOEXEC), () => {
      this.#source.setPaused(true);
      this.#wake?.();
    });
    try {
      this.#add(root);
      if (recursive) for (const _ of this.#addBelow(root));
    } catch (error) {
      this.close();
      throw error;
    }
  }

  get closed(): boolean {
    return this.#source.closed;
  }

  /** Resolves when there may be something to take, or the watch is closed. */
  changed(): Promise<void> {
    this.#source.setPaused(false);
    return new Promise((resolve) => (this.closed ? resolve() : (this.#wake = resolve)));
  }

  /** The events that are waiting. Names are relative to the watched directory. */
  *take(): Generator<FileEvent> {
    for (let bytes = this.#source.read(this.#buffer); bytes; bytes = this.#source.read(this.#buffer)) {
      const batch = Buffer.from(bytes);
      for (let at = 0; at < batch.length; ) {
        const end = at + HEADER_BYTES + batch.readUInt32LE(at + 12);
        const name = batch.toString('utf8', at + HEADER_BYTES, end).replace(/\0+$/, '');
        yield* this.#interpret(batch.readInt32LE(at), batch.readUInt32LE(at + 4), name);
        at = end;
      }
    }
  }

  close(): void {
    this.#source.close();
    this.#wake?.();
  }

  *#interpret(watch: number, mask: number, name: string): Generator<FileEvent> {
    if (mask & IN.OVERFLOW) {
      throw new StockadeError('exhausted', 'Changes came faster than they were read, and some were lost', {
        hint: 'List the directory, and watch it again.',
      });
    }
    if (mask & IN.IGNORED) this.#directories.delete(watch);
    const directory = this.#directories.get(watch);
    const type = EVENT_TYPES.find(([bits]) => mask & bits)?.[1];
    if (directory === undefined || !type || !name || this.closed) return;
    const path = join(directory, name);
    const follow = this.#recursive && mask & IN.ISDIR;
    if (follow && type === 'rename') this.#dropBelow(path);
    if (follow && type === 'create') tolerating(VANISHED, () => this.#add(path));
    yield { name: relative(this.#root, path), type };
    if (!follow || type !== 'create') return;
    // These were made before the new directory's watch was in place.
    for (const missed of this.#addBelow(path)) yield { name: relative(this.#root, missed), type };
  }

  *#addBelow(directory: string): Generator<string> {
    for (const { path, entered } of walk(Buffer.from(directory), Infinity)) {
      if (this.closed) return;
      if (entered) tolerating(VANISHED, () => this.#add(String(path)));
      yield String(path);
    }
  }

  #add(directory: string): void {
    try {
      this.#directories.set(addWatch(this.#source.fd, directory, WATCHED), directory);
    } catch (error) {
      if (errnoOf(error) !== 'ENOSPC') throw error;
      throw new StockadeError('exhausted', 'There are too many directories to watch', {
        hint: 'Watch a smaller tree.',
      });
    }
  }

  #dropBelow(moved: string): void {
    for (const [watch, directory] of this.#directories) {
      if (!`${directory}/`.startsWith(`${moved}/`)) continue;
      this.#directories.delete(watch);
      tolerating(['EINVAL'], () => removeWatch(this.#source.fd, watch));
    }
  }
}
