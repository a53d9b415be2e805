import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { tolerating } from '../../core/errors.ts';
import { lock } from '../../core/file-lock.ffi.ts';

const MAX_GUESTS = 16;
const DRAFT = '.draft';
const ABANDONED_AFTER_MS = 3_600_000;

/** The memory of guests that have booted and have no root yet. All of a host's jailers share them. */
export class BootedGuests {
  readonly #dir: string;

  constructor(dir: string) {
    this.#dir = dir;
  }

  /** Gives a descriptor, which stays good if the guest is evicted. Of all who want a missing one, one calls `fill`. */
  async open(key: string, fill: (path: string) => Promise<void>): Promise<number> {
    const path = `${this.#dir}/${key}`;
    const known = openAsUsed(path);
    if (known !== undefined) return known;
    fs.mkdirSync(this.#dir, { recursive: true, mode: 0o700 });
    const draft = path + DRAFT;
    const held = await lock(draft);
    try {
      const made = openAsUsed(path);
      if (made !== undefined) {
        fs.rmSync(draft, { force: true });
        return made;
      }
      // Whoever had the lock has removed this file, so it keeps nobody out.
      if (fs.statSync(draft, { throwIfNoEntry: false })?.ino === fs.fstatSync(held).ino) await this.#make(path, fill);
    } finally {
      fs.closeSync(held);
    }
    return this.open(key, fill);
  }

  discard(key: string): void {
    fs.rmSync(`${this.#dir}/${key}`, { force: true });
  }

  async #make(path: string, fill: (path: string) => Promise<void>): Promise<void> {
    const draft = path + DRAFT;
    this.#evict();
    try {
      await fill(draft);
      const file = await open(draft);
      await file.sync().finally(() => file.close());
      fs.renameSync(draft, path);
    } catch (error) {
      fs.rmSync(draft, { force: true });
      throw error;
    }
  }

  /** Leaves room for one more. Those that were used longest ago go first. */
  #evict(): void {
    const files = fs
      .readdirSync(this.#dir)
      .map((name) => ({ name, usedAt: fs.statSync(`${this.#dir}/${name}`, { throwIfNoEntry: false })?.mtimeMs ?? 0 }))
      .sort((a, b) => b.usedAt - a.usedAt);
    const guests = files.filter(({ name }) => !name.endsWith(DRAFT));
    const abandoned = files.filter(
      ({ name, usedAt }) => name.endsWith(DRAFT) && usedAt > 0 && usedAt < Date.now() - ABANDONED_AFTER_MS,
    );
    for (const { name } of [...guests.slice(MAX_GUESTS - 1), ...abandoned]) this.discard(name);
  }
}

function openAsUsed(path: string): number | undefined {
  const fd = tolerating(['ENOENT'], () => fs.openSync(path, 'r'));
  if (fd !== undefined) fs.futimesSync(fd, new Date(), new Date());
  return fd;
}
