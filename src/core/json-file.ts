import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { tolerating } from './errors.ts';

/** Reads a file that Stockade wrote itself. */
export function readJsonFile<T>(path: string): T | undefined {
  return tolerating(['ENOENT'], () => JSON.parse(readFileSync(path, 'utf8')) as T);
}

/** A reader, or a crash, sees the old content or the new. With `flush` that holds for a power cut too. */
export function writeJsonFile(path: string, value: unknown, { flush = false, mode = 0o600 } = {}): void {
  const draft = `${path}.${process.pid}.new`;
  writeFileSync(draft, `${JSON.stringify(value)}\n`, { mode, flush });
  renameSync(draft, path);
}
