import { BASE_IMAGE } from '../setup/base-recipe.ts';

/** The built-in templates, each with the directory of its current image. */
export class BuiltIns {
  current(): ReadonlyMap<string, string> {
    return new Map([['base', BASE_IMAGE]]);
  }

  /** Tells when `current` has changed. The follower resolves when the pools have let go of the old images. */
  onChange(_follower: () => Promise<void>): void {}

  close(): void {}
}
