import { readdirSync, readlinkSync, rmSync, symlinkSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import type { Cause } from './requests.ts';

/** Why slots ended, kept until a server asks. Each is a link, which is made in one step and takes no block of a full disk. */
export class Epitaphs {
  readonly #dir: string;

  constructor(dir: string) {
    this.#dir = dir;
  }

  write(slot: string, cause: Cause): void {
    tolerating(['EEXIST', 'ENOSPC', 'EDQUOT'], () => symlinkSync(cause, `${this.#dir}/${slot}`));
  }

  take(slot: string): Cause | undefined {
    const cause = tolerating(['ENOENT'], () => readlinkSync(`${this.#dir}/${slot}`) as Cause);
    rmSync(`${this.#dir}/${slot}`, { force: true });
    return cause;
  }

  slots(): string[] {
    return readdirSync(this.#dir);
  }
}
