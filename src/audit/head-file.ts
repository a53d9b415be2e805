import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { type Checkpoint, readCheckpoint } from './checkpoint.ts';

const FILE_BYTES = 512;

/** Written in place and at one size, within a sector: it needs no free space, and a power cut cannot tear it. */
export function writeHeadFile(path: string, line: string, flush: boolean): void {
  writeFileSync(path, `${line.padEnd(FILE_BYTES - 1)}\n`, { flag: existsSync(path) ? 'r+' : 'w', flush });
}

/** Undefined if the file is missing or holds no signed head. */
export function readHeadFile(path: string): Checkpoint | undefined {
  const saved = readCheckpoint(
    tolerating(['ENOENT'], () => readFileSync(path, 'utf8').slice(0, FILE_BYTES).trim()) ?? '',
  );
  return saved?.checkpoint === 'head' ? saved : undefined;
}

/** Where the signed head lies. It is apart from the database, so that whoever can write that cannot cut the log unseen. */
export interface HeadKeeper {
  /** For people. */
  readonly place: string;
  /** False where a write may land after the next server's: a seal would then brand that one's entries as forged. */
  readonly takesSeals: boolean;
  read(): Promise<Checkpoint | undefined>;
  write(line: string, flush: boolean): void;
  /** Resolves when the last flushed write has landed. */
  written(): Promise<void>;
}

export const headFile = (path: string): HeadKeeper => ({
  place: path,
  takesSeals: true,
  read: async () => readHeadFile(path),
  write: (line, flush) => writeHeadFile(path, line, flush),
  written: async () => {},
});
