import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { errnoOf, StockadeError } from '../../core/errors.ts';
import { readJsonFile, writeJsonFile } from '../../core/json-file.ts';
import { readChunks } from '../../core/tree-pack.ts';
import type { ContextEntry } from './context-tree.ts';

/** No filesystem keeps coarser times than this. Within it, a second change could leave a file's times as they were. */
const SETTLE_MS = 2000;
const UNUSED_MS = 30 * 86_400_000;

/** The change time cannot be set by hand, and moves with every write. */
const stampOf = ({ dev, ino, size, mtimeMs, ctimeMs }: fs.Stats): string =>
  `${dev} ${ino} ${size} ${mtimeMs} ${ctimeMs}`;

const changed = (location: string): StockadeError =>
  new StockadeError('invalid_argument', `${location} changed while it was being read`, {
    hint: 'Build again when nothing writes to it, or list it in .dockerignore.',
  });

/** It reads the very file that was found, whatever has been put on its path since. A piece is valid until the next. */
function* readFound({ location, stats }: ContextEntry): Generator<Buffer> {
  const fd = fs.openSync(location, fs.constants.O_RDONLY | fs.constants.O_NONBLOCK | fs.constants.O_NOCTTY);
  const requireSame = (): void => {
    if (stampOf(fs.fstatSync(fd)) !== stampOf(stats)) throw changed(location);
  };
  try {
    requireSame();
    yield* readChunks(fd, null, stats.size);
    requireSame();
  } finally {
    fs.closeSync(fd);
  }
}

/** The SHA-256 of files. It is remembered between builds, so that a file which has not changed is not read again. */
export class FileDigests {
  readonly #directory: string;
  readonly #path: string;
  readonly #remembered: Record<string, string>;
  readonly #found = new Map<ContextEntry, string>();
  readonly #settled: Record<string, string> = {};
  readonly #settledBeforeMs: number;
  #hasNews = false;

  /** `subject` names what is built. Each has a file of its own in `directory`. */
  constructor(directory: string, subject: string, nowMs = Date.now()) {
    this.#directory = directory;
    this.#path = `${directory}/${createHash('sha256').update(subject).digest('hex')}.json`;
    this.#settledBeforeMs = nowMs - SETTLE_MS;
    try {
      this.#remembered = readJsonFile(this.#path) ?? {};
    } catch {
      this.#remembered = {};
    }
  }

  of(entry: ContextEntry): string {
    const stamp = stampOf(entry.stats);
    const known = this.#remembered[stamp];
    let digest = known;
    if (digest === undefined) {
      const hash = createHash('sha256');
      for (const chunk of readFound(entry)) hash.update(chunk);
      digest = hash.digest('base64url');
    }
    if (entry.stats.ctimeMs < this.#settledBeforeMs) {
      this.#settled[stamp] = digest;
      this.#hasNews ||= known === undefined;
    }
    this.#found.set(entry, digest);
    return digest;
  }

  /** The file's bytes. It fails at their end if they are not those that were hashed, which keeps an upload's name true. */
  *read(entry: ContextEntry): Generator<Buffer> {
    const hash = createHash('sha256');
    for (const chunk of readFound(entry)) {
      hash.update(chunk);
      yield Buffer.from(chunk);
    }
    if (hash.digest('base64url') === this.#found.get(entry)) return;
    fs.rmSync(this.#path, { force: true });
    throw changed(entry.location);
  }

  /** Where nothing can be written, the next build is only slower. */
  save(): void {
    if (!this.#hasNews) return;
    try {
      fs.mkdirSync(this.#directory, { recursive: true, mode: 0o700 });
      writeJsonFile(this.#path, this.#settled);
      for (const name of fs.readdirSync(this.#directory)) {
        const path = `${this.#directory}/${name}`;
        if (fs.statSync(path).mtimeMs < Date.now() - UNUSED_MS) fs.rmSync(path);
      }
    } catch (error) {
      if (!errnoOf(error)) throw error;
    }
  }
}
