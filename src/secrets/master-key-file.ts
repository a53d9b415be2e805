import { closeSync, fsyncSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';

/** The master key in the state directory. Its successor is written beside it, so that a crash loses neither. */
export class MasterKeyFile {
  readonly #dir: string;
  readonly #path: string;
  readonly #nextPath: string;

  constructor(stateDir: string) {
    this.#dir = stateDir;
    this.#path = `${stateDir}/master.key`;
    this.#nextPath = `${this.#path}.next`;
  }

  keys(): string[] {
    return [this.#path, this.#nextPath].flatMap((path) => this.#read(path) ?? []);
  }

  propose(key: string): void {
    writeFileSync(this.#nextPath, `${key}\n`, { mode: 0o600, flush: true });
    this.#sync();
  }

  /** Leaves just `key`, which is one of the two, or neither. */
  keepOnly(key: string | undefined): void {
    if (this.keys().join() === (key ?? '') && !this.#read(this.#nextPath)) return;
    if (key === undefined) rmSync(this.#path, { force: true });
    else if (this.#read(this.#nextPath) === key) renameSync(this.#nextPath, this.#path);
    rmSync(this.#nextPath, { force: true });
    this.#sync();
  }

  #read(path: string): string | undefined {
    return tolerating(['ENOENT'], () => readFileSync(path, 'utf8').trim());
  }

  #sync(): void {
    const dir = openSync(this.#dir, 'r');
    try {
      fsyncSync(dir);
    } finally {
      closeSync(dir);
    }
  }
}
