import { mkdirSync, rmdirSync, rmSync } from 'node:fs';
import { Turns } from '../core/turns.ts';
import type { Disks } from './disks.ts';
import { detach } from './mounts.ffi.ts';

/** Each container begins with a copy of the jailer's mounts, so many would slow every boot. */
const MAX_MOUNTED = 256;
/** Longer than a slot takes to bind what it has asked for. */
const IN_USE_MS = 120_000;

/** Layers stay mounted, so that sandboxes share their cache, and a boot costs the same whatever the image's size. */
export class LayerMounts {
  readonly #dir: string;
  readonly #disks: Disks;
  /** When each was last asked for, oldest first. */
  readonly #mounted = new Map<string, number>();
  readonly #turns = new Turns<string>();

  constructor(runDir: string, disks: Disks) {
    this.#dir = `${runDir}/layers`;
    this.#disks = disks;
    rmSync(this.#dir, { recursive: true, force: true });
    mkdirSync(this.#dir, { mode: 0o700 });
  }

  /** Gives the directory that holds the layer's files. */
  open(id: string, path: string): Promise<string> {
    const target = `${this.#dir}/${id}`;
    return this.#turns.run(id, async () => {
      if (!this.#mounted.delete(id)) {
        mkdirSync(target, { recursive: true });
        await this.#disks.mountLayer(path, target);
      }
      this.#mounted.set(id, Date.now());
      return `${target}/upper`;
    });
  }

  /** Sandboxes that use it keep it. */
  close(id: string): Promise<void> {
    return this.#turns.run(id, async () => {
      if (!this.#mounted.delete(id)) return;
      await detach(`${this.#dir}/${id}`);
      rmdirSync(`${this.#dir}/${id}`);
    });
  }

  async trim({ all = false } = {}): Promise<void> {
    for (const [id, askedAt] of this.#mounted) {
      if (!all && (this.#mounted.size <= MAX_MOUNTED || askedAt > Date.now() - IN_USE_MS)) return;
      await this.close(id);
    }
  }
}
