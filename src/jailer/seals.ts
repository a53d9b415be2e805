import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { errnoOf, type StockadeError } from '../core/errors.ts';
import { fsync, withFile } from './disks.ts';
import { unusable } from './memory-fit.ts';

/** The kernel stamps files from a clock that lags by a tick. */
const CLOCK_TICK_MS = 10;

interface Seal {
  memory: string;
  /** No file had changed later than this. */
  atMs: number;
  /** The boot of the host in which a guest was first let at the disk again. */
  brokenIn?: string;
}

export const hasRunSince = (): StockadeError =>
  unusable('the sandbox has run since it was stored, and its files are newer');

const bootId = (): string => readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();

/** Ties the memory of a pause to its kept disk as it was then, so that it is never restored over newer files. */
export class Seals {
  readonly #dir: string;

  constructor(dir: string) {
    this.#dir = dir;
  }

  /** Call while nothing can write to the disk. */
  async set(disk: string, memory: string): Promise<void> {
    await this.#write(disk, { memory, atMs: Date.now() }, 'w');
    await withFile(this.#dir, 'r', fsync);
  }

  /** Call before a guest can write to the disk. */
  async break(disk: string): Promise<void> {
    const seal = this.#read(disk);
    if (!seal || seal.brokenIn) return;
    const atMs = Math.min(seal.atMs, Date.now() - CLOCK_TICK_MS);
    // Over the old text, which is shorter, which on most filesystems takes no room. No seal at all is as safe.
    await this.#write(disk, { ...seal, atMs, brokenIn: bootId() }, 'r+').catch(() => this.remove(disk));
  }

  /**
   * `files` is the disk's upper directory, which no guest has now. A resume that failed, or was cut short, may have
   * changed nothing there. No guest can set a ctime, but a power cut can keep a file's new data and lose its new ctime.
   */
  async require(disk: string, memory: string, files: string): Promise<void> {
    if (this.isWhole(disk, memory)) return;
    const seal = this.#read(disk);
    if (seal?.memory === memory && seal.brokenIn === bootId() && !(await hasChanged(files, seal.atMs))) return;
    throw hasRunSince();
  }

  isWhole(disk: string, memory: string): boolean {
    const seal = this.#read(disk);
    return seal?.memory === memory && !seal.brokenIn;
  }

  remove(disk: string): Promise<void> {
    return rm(`${this.#dir}/${disk}`, { force: true });
  }

  /** One that is torn vouches for nothing. */
  #read(disk: string): Seal | undefined {
    try {
      return JSON.parse(readFileSync(`${this.#dir}/${disk}`, 'utf8'));
    } catch (error) {
      if (error instanceof SyntaxError || errnoOf(error) === 'ENOENT') return undefined;
      throw error;
    }
  }

  #write(disk: string, seal: Seal, flag: string): Promise<void> {
    return writeFile(`${this.#dir}/${disk}`, JSON.stringify(seal), { flag, mode: 0o600, flush: true });
  }
}

async function hasChanged(dir: string, sinceMs: number): Promise<boolean> {
  const test = ['-newerct', `@${((sinceMs + 1) / 1000).toFixed(3)}`];
  const { stdout } = await promisify(execFile)('find', [dir, '-xdev', ...test, '-printf', 'x', '-quit']);
  return stdout !== '';
}
