import { open, writeFile } from 'node:fs/promises';
import type { Bytes } from './byte-reader.ts';

/** Puts a file's content, or a directory's names, on disk. */
export async function syncPath(path: string): Promise<void> {
  const file = await open(path, 'r');
  await file.sync().finally(() => file.close());
}

/** Makes a new file that only its owner can read, and puts its content on disk. */
export async function writeDurably(path: string, content: Bytes | string, signal?: AbortSignal): Promise<void> {
  await writeFile(path, content, { flag: 'wx', mode: 0o600, signal });
  await syncPath(path);
}
