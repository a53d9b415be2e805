import { isDeepStrictEqual } from 'node:util';
import type { AuditLog } from '../audit/audit-log.ts';
import type { Logger } from '../core/logger.ts';
import { Semaphore } from '../core/semaphore.ts';
import { WORKLOAD_TEMPLATES } from '../core/workload-templates.ts';
import type { Worker } from '../worker/seam.ts';
import { FirstBuilds } from './first-builds.ts';
import type { Storage } from './storage.ts';

/** A set-up tells only its own user's servers, so each looks for itself. A watch would fail at inotify's limits. */
const LOOK_EVERY_MS = 2000;

interface BuiltInsParts {
  storage: Storage;
  worker: Worker;
  audit: AuditLog;
  log: Logger;
}

type Built = Map<string, { image: string; builtAtMs: number }>;

const imagesOf = (built: Built): Map<string, string> => new Map([...built].map(([name, { image }]) => [name, image]));

/** The built-in templates, each with the directory of its current image. */
export class BuiltIns {
  readonly names = ['base', 'minimal', ...WORKLOAD_TEMPLATES];
  readonly firstBuilds: FirstBuilds;
  readonly #parts: BuiltInsParts;
  readonly #followers: (() => Promise<void>)[] = [];
  readonly #looks = new Semaphore(1);
  readonly #timer: NodeJS.Timeout;
  #known: Built;
  #hasNews = false;
  /** Those that a follower may still be using. */
  #superseded: string[] = [];

  static async open(parts: BuiltInsParts): Promise<BuiltIns> {
    return new BuiltIns(parts, new Map(Object.entries(await parts.worker.builtIns())));
  }

  private constructor(parts: BuiltInsParts, known: Built) {
    this.#parts = parts;
    this.#known = known;
    const changed = (): Promise<void> => {
      this.#hasNews = true;
      return this.look();
    };
    this.firstBuilds = new FirstBuilds({ ...parts, changed });
    const failed = (error: unknown): void => parts.log('the refreshed images are not in use yet', error);
    this.#timer = setInterval(() => this.look().catch(failed), LOOK_EVERY_MS).unref();
  }

  /** Without those that are not built. */
  current(): ReadonlyMap<string, string> {
    return imagesOf(this.#known);
  }

  builtAtMs(name: string): number {
    return this.#known.get(name)?.builtAtMs ?? 0;
  }

  /** Tells when `current` may have changed. The follower resolves when the pools have let go of the old images. */
  onChange(follower: () => Promise<void>): void {
    this.#followers.push(follower);
  }

  /** Resolves when every follower has acted on the worker's current images. After a failure, the next look goes on. */
  look(): Promise<void> {
    return this.#looks.run(async () => {
      const found = await this.#parts.worker
        .builtIns()
        .catch((error) => (error.code === 'not_found' ? undefined : Promise.reject(error)));
      if (found) await this.#switchTo(new Map(Object.entries(found)));
      if (!this.#hasNews) return;
      for (const follower of this.#followers) await follower();
      this.#hasNews = false;
      await this.#parts.storage.release(this.#superseded.splice(0));
    });
  }

  close(): void {
    clearInterval(this.#timer);
    this.#followers.length = 0;
  }

  async #switchTo(found: Built): Promise<void> {
    const [from, to] = [this.current(), imagesOf(found)];
    if (isDeepStrictEqual(from, to)) return;
    const renewed = [...to].filter(([name, image]) => from.has(name) && from.get(name) !== image);
    if (renewed.length > 0) {
      await this.#parts.audit.recordDurably({
        type: 'image.refresh',
        message: `Switching to the built-in images ${renewed.map(([, image]) => image).join(' and ')}`,
        details: { from: Object.fromEntries(from), to: Object.fromEntries(to) },
      });
    }
    this.#superseded.push(...from.values());
    this.#known = found;
    this.#hasNews = true;
  }
}
