import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { type FileHandle, open, readdir, rename, rm, stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { errnoOf, StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { Stored } from '../core/image.ts';
import { BlankDisks, seedVolume } from './blank-disks.ts';
import { tryLockOffThread } from './disk-files.ffi.ts';
import { attachLoop, findLabelledLoop, type Loop } from './loops.ffi.ts';

/** Long enough for another worker's unmount, and not for that worker's being found dead. */
const LOCK_WAIT_MS = 15_000;
const RETRY_MS = 25;
/** Other workers make drafts here too, so only its age shows that one was left by a crash. */
const STALE_DRAFT_MS = 3_600_000;

/**
 * Volumes in a directory that all workers of a cluster have. A file's lock keeps it to one worker, for as long as that
 * worker's loop device lasts. The jailer must go on freezing sandboxes while it is cut off from the file server, so every
 * call on the directory is made off its thread.
 */
export class SharedVolumes {
  readonly #dir: string;
  readonly #blanks: BlankDisks;
  /** On the loop devices of this jailer and its successors. Two workers on one node see each other's. */
  readonly #mark: string;

  constructor(dir: string, runDir: string) {
    this.#dir = dir;
    this.#blanks = new BlankDisks(runDir, seedVolume);
    const path = `${runDir}/loop-mark`;
    if (!existsSync(path)) {
      writeFileSync(`${path}.draft`, randomHex(16));
      renameSync(`${path}.draft`, path);
    }
    this.#mark = readFileSync(path, 'utf8');
  }

  pathOf(id: string): string {
    return `${this.#dir}/volumes/${id}`;
  }

  holds(path: string): boolean {
    return path === this.pathOf(basename(path));
  }

  /** It gets its name only when it is whole and on disk. */
  async create(id: string, sizeBytes: number): Promise<void> {
    if ((await this.list([id])).length > 0) return;
    await this.#dropStaleDrafts();
    const draft = `${this.#dir}/drafts/${id}`;
    const extents = await this.#blanks.extents(sizeBytes);
    try {
      await using(open(draft, 'wx', 0o600), async (file) => {
        await file.truncate(sizeBytes);
        for (const { offset, bytes } of extents) await file.write(bytes, 0, bytes.length, offset);
        await file.sync();
      });
      await rename(draft, this.pathOf(id));
      await using(open(`${this.#dir}/volumes`), (directory) => directory.sync());
    } catch (error) {
      await rm(draft, { force: true });
      if (!['ENOSPC', 'EDQUOT'].includes(errnoOf(error) ?? '')) throw error;
      throw new StockadeError('disk_full', `${this.#dir}, where volumes are kept, is full`, {
        hint: 'Delete a volume, or enlarge the claim.',
      });
    }
  }

  /** A new device if nobody has the file, or the one that this worker already has. */
  loopOf(path: string): Promise<Loop> {
    const label = `${this.#mark}/${basename(path)}`;
    const opening = open(path, 'r+').catch((error: unknown) => {
      if (errnoOf(error) !== 'ENOENT') throw error;
      const hint = 'All workers must have the same claim there.';
      throw new StockadeError('not_found', `The volume ${basename(path)} is not under ${this.#dir}`, { hint });
    });
    return using(opening, async ({ fd }) => {
      for (const giveUpAt = performance.now() + LOCK_WAIT_MS; performance.now() < giveUpAt; await sleep(RETRY_MS)) {
        const loop = (await tryLockOffThread(fd)) ? await attachLoop(fd, label) : await findLabelledLoop(label);
        if (loop) return loop;
      }
      throw new StockadeError('conflict', 'The volume is still mounted on another worker', {
        hint: 'If that worker is lost, try again once it has returned or been shut down, or the file server has given up on it.',
      });
    });
  }

  async list(only: string[] | null): Promise<Stored[]> {
    const found: Stored[] = [];
    for (const id of only ?? (await readdir(`${this.#dir}/volumes`))) {
      // NFS gives a deleted file that is still open a name with a dot.
      const stats = id.startsWith('.') ? undefined : await stat(this.pathOf(id)).catch(() => undefined);
      if (stats) found.push({ kind: 'volume', id, bytes: stats.blocks * 512 });
    }
    return found;
  }

  remove(id: string): Promise<void> {
    return rm(this.pathOf(id), { force: true });
  }

  async #dropStaleDrafts(): Promise<void> {
    for (const name of await readdir(`${this.#dir}/drafts`)) {
      const path = `${this.#dir}/drafts/${name}`;
      const stats = await stat(path).catch(() => undefined);
      if (stats && Date.now() - stats.mtimeMs > STALE_DRAFT_MS) await rm(path, { force: true });
    }
  }
}

async function using<T>(opening: Promise<FileHandle>, task: (file: FileHandle) => Promise<T>): Promise<T> {
  const file = await opening;
  return task(file).finally(() => file.close());
}
