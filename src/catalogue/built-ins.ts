import { isDeepStrictEqual } from 'node:util';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Logger } from '../core/logger.ts';
import { Semaphore } from '../core/semaphore.ts';
import { WORKLOAD_TEMPLATES } from '../core/workload-templates.ts';
import { builtWorkload, type CurrentImages, currentImages, requireImages } from '../setup/current-images.ts';
import type { Storage } from './storage.ts';

/** A set-up tells only its own user's servers, so each looks for itself. A watch would fail at inotify's limits. */
const LOOK_EVERY_MS = 2000;

interface BuiltInsParts {
  storage: Storage;
  audit: AuditLog;
  log: Logger;
}

/** The built-in templates, each with the directory of its current image. */
export class BuiltIns {
  readonly #parts: BuiltInsParts;
  readonly #followers: (() => Promise<void>)[] = [];
  readonly #looks = new Semaphore(1);
  readonly #timer: NodeJS.Timeout;
  readonly #workloads = new Map<string, string>();
  #known: CurrentImages = requireImages();
  /** Those that a follower may still be using. */
  #superseded: string[] = [];

  constructor(parts: BuiltInsParts) {
    this.#parts = parts;
    const failed = (error: unknown): void => parts.log('the refreshed images are not in use yet', error);
    this.#timer = setInterval(() => this.look().catch(failed), LOOK_EVERY_MS).unref();
  }

  current(): ReadonlyMap<string, string> {
    for (const name of WORKLOAD_TEMPLATES) {
      const image = this.#workloads.get(name) ?? builtWorkload(name)?.image;
      if (image) this.#workloads.set(name, image);
    }
    return new Map([...Object.entries(this.#known.images), ...this.#workloads]);
  }

  get builtAtMs(): number {
    return this.#known.builtAtMs;
  }

  /** Tells when `current` has changed. The follower resolves when the pools have let go of the old images. */
  onChange(follower: () => Promise<void>): void {
    this.#followers.push(follower);
  }

  /** Resolves when every follower has acted on the host's current images. After a failure, the next look goes on. */
  look(): Promise<void> {
    return this.#looks.run(async () => {
      const found = currentImages();
      if (found && !isDeepStrictEqual(found.images, this.#known.images)) await this.#switchTo(found);
      if (this.#superseded.length === 0) return;
      for (const follower of this.#followers) await follower();
      await this.#parts.storage.release(this.#superseded.splice(0));
    });
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #switchTo(found: CurrentImages): Promise<void> {
    await this.#parts.audit.recordDurably({
      type: 'image.refresh',
      message: `Switching to the built-in images ${Object.values(found.images).join(' and ')}`,
      details: { from: this.#known.images, to: found.images },
    });
    this.#superseded.push(...this.current().values());
    this.#known = found;
  }
}
