import { existsSync, writeFileSync } from 'node:fs';
import { readJsonFile } from '../core/json-file.ts';
import type { Head } from './chain.ts';

const FILE_BYTES = 128;

/** Written in place and at one size, within a sector: it needs no free space, and a power cut cannot tear it. */
export function saveHead(path: string, head: Head): void {
  const isNew = !existsSync(path);
  writeFileSync(path, `${JSON.stringify(head).padEnd(FILE_BYTES - 1)}\n`, { flag: isNew ? 'w' : 'r+', flush: isNew });
}

/** Undefined if the file is missing or is no head. */
export function readSavedHead(path: string): Head | undefined {
  try {
    const { seq, hash } = readJsonFile<Head>(path) as Head;
    return Number.isSafeInteger(seq) && typeof hash === 'string' ? { seq, hash } : undefined;
  } catch {
    return undefined;
  }
}
