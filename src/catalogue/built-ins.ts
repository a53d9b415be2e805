import { Semaphore } from '../core/semaphore.ts';
import { type CurrentImages, currentImages, requireImages } from '../setup/current-images.ts';

/** A set-up tells only its own user's servers, so each looks for itself. A watch would fail at inotify's limits. */
const LOOK_EVERY_MS = 2000;

/** The built-in templates, each with the directory of its current image. */
export class BuiltIns {
  readonly #followers: (() => Promise<void>)[] = [];
  readonly #looks = new Semaphore(1);
  readonly #timer: NodeJS.Timeout;
  #known: CurrentImages = requireImages();
  #followed = true;

  constructor() {
    // A failure is tried again at the next look, and is reported to whoever asks for one.
    this.#timer = setInterval(() => this.look().catch(() => {}), LOOK_EVERY_MS).unref();
  }

  current(): ReadonlyMap<string, string> {
    return new Map(Object.entries(this.#known.images));
  }

  get builtAtMs(): number {
    return this.#known.builtAtMs;
  }

  /** Tells when `current` has changed. The follower resolves when the pools have let go of the old images. */
  onChange(follower: () => Promise<void>): void {
    this.#followers.push(follower);
  }

  /** Resolves when every follower has acted on the host's current images. */
  look(): Promise<void> {
    return this.#looks.run(async () => {
      const found = currentImages() ?? this.#known;
      if (this.#followed && JSON.stringify(found) === JSON.stringify(this.#known)) return;
      this.#known = found;
      this.#followed = false;
      for (const follower of this.#followers) await follower();
      this.#followed = true;
    });
  }

  close(): void {
    clearInterval(this.#timer);
  }
}
