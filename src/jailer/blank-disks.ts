import { execFile } from 'node:child_process';
import * as fs from 'node:fs';
import { promisify } from 'node:util';
import { tolerating } from '../core/errors.ts';
import { GUEST_BUNDLE, GUEST_USER } from '../core/host-paths.ts';
import { MiB } from '../core/units.ts';
import { dataOf } from './disk-files.ffi.ts';

const BLOCK_BYTES = 4096;
const MAX_CACHED_SIZES = 32;
/** Four inodes and four blocks that the guest cannot reach. */
const SPARE = 'spare/1/2/3';

type Extent = { offset: number; bytes: Buffer };

/** The top of an overlay. Mount points come from here, so they are directories whatever the image has under those names. */
export function seedRoot(dir: string): void {
  for (const name of ['/proc', '/sys', '/dev', GUEST_BUNDLE]) fs.mkdirSync(`${dir}/upper${name}`, { recursive: true });
  fs.mkdirSync(`${dir}/work`);
  fs.mkdirSync(`${dir}/${SPARE}`, { recursive: true });
}

/** Mounting an overlay takes a few inodes and blocks for a moment, and a guest may have left none. */
export async function withSpareRoom(dir: string, mount: () => Promise<void>): Promise<void> {
  fs.rmSync(`${dir}/spare`, { recursive: true, force: true });
  await mount();
  tolerating(['ENOSPC'], () => fs.mkdirSync(`${dir}/${SPARE}`, { recursive: true }));
}

export function seedVolume(dir: string): void {
  fs.mkdirSync(`${dir}/upper`, { recursive: true });
  fs.chownSync(`${dir}/upper`, GUEST_USER.uid, GUEST_USER.gid);
}

/** Makes empty ext4 disks as sparse files. Each size is formatted once, and its few written blocks are kept. */
export class BlankDisks {
  readonly #scratchDir: string;
  readonly #seed: (dir: string) => void;
  readonly #bySize = new Map<number, Promise<Extent[]>>();

  constructor(scratchDir: string, seed: (dir: string) => void) {
    this.#seed = seed;
    this.#scratchDir = scratchDir;
  }

  /** Gives the new file, open. */
  async create(path: string, sizeBytes: number): Promise<number> {
    const extents = await this.extents(sizeBytes);
    const fd = fs.openSync(path, 'wx+', 0o600);
    try {
      fs.ftruncateSync(fd, sizeBytes);
      for (const { offset, bytes } of extents) fs.writeSync(fd, bytes, 0, bytes.length, offset);
      return fd;
    } catch (error) {
      fs.closeSync(fd);
      throw error;
    }
  }

  /** All of such a disk that is not zeros. */
  extents(sizeBytes: number): Promise<Extent[]> {
    let extents = this.#bySize.get(sizeBytes);
    if (!extents) {
      if (this.#bySize.size === MAX_CACHED_SIZES) this.#bySize.clear();
      extents = this.#format(sizeBytes);
      extents.catch(() => this.#bySize.delete(sizeBytes));
      this.#bySize.set(sizeBytes, extents);
    }
    return extents;
  }

  async #format(sizeBytes: number): Promise<Extent[]> {
    const dir = fs.mkdtempSync(`${this.#scratchDir}/format-`);
    try {
      this.#seed(`${dir}/seed`);
      const fd = fs.openSync(`${dir}/disk`, 'w+');
      try {
        fs.ftruncateSync(fd, sizeBytes);
        await promisify(execFile)('mkfs.ext4', [
          ...['-q', '-T', 'default', '-b', String(BLOCK_BYTES), '-m', '0', '-d', `${dir}/seed`],
          ...['-O', 'has_journal,sparse_super2,^resize_inode', '-J', `size=${sizeBytes < 1024 * MiB ? 4 : 32}`],
          // A sparse file reads as zeros, so nothing needs clearing. What must be written is kept in one place.
          ...['-E', 'lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1'],
          `${dir}/disk`,
        ]);
        return writtenExtents(fd);
      } finally {
        fs.closeSync(fd);
      }
    } finally {
      fs.rmSync(dir, { recursive: true, force: true });
    }
  }
}

function writtenExtents(fd: number): Extent[] {
  const zeros = Buffer.alloc(BLOCK_BYTES);
  return [...dataOf(fd, BLOCK_BYTES)].flatMap(({ offset }) => {
    const bytes = Buffer.alloc(BLOCK_BYTES);
    fs.readSync(fd, bytes, 0, BLOCK_BYTES, offset);
    return bytes.equals(zeros) ? [] : { offset, bytes };
  });
}
