import { lstatSync, readdirSync, readlinkSync, realpathSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { FileEntry } from '../channel/protocol.ts';
import { StockadeError, tolerating } from '../core/errors.ts';
import type { Accounts } from './accounts.ts';
import { readMetadata } from './xattrs.ffi.ts';

/** What becomes of a path that is being changed, or is closed to us, while a tree is walked. */
export const VANISHED = ['ENOENT', 'ENOTDIR', 'ELOOP', 'EACCES', 'ENAMETOOLONG'];

const [EARLIEST_MS, LATEST_MS] = [-62_135_596_800_000, 253_402_300_799_000];

/** A link shows the type and mode of what it leads to. */
export function describe(accounts: Accounts, path: string): FileEntry {
  const own = lstatSync(path);
  const isLink = own.isSymbolicLink();
  const target = isLink ? tolerating(VANISHED, () => statSync(path)) : own;
  return {
    name: basename(path) || '/',
    path,
    type: target && (target.isDirectory() ? 'directory' : 'file'),
    size: own.size,
    mode: (target ?? own).mode & 0o7777,
    owner: accounts.userName(own.uid),
    group: accounts.groupName(own.gid),
    modifiedMs: Math.min(Math.max(own.mtimeMs, EARLIEST_MS), LATEST_MS),
    symlinkTarget: isLink ? (tolerating(VANISHED, () => realpathSync.native(path)) ?? readlinkSync(path)) : undefined,
    metadata: readMetadata(path),
  };
}

export function requireDirectory(path: string): void {
  if (!statSync(path).isDirectory()) throw new StockadeError('invalid_argument', `${path} is not a directory`);
}

/** What is under `dir`, sorted by name and depth first. Links are listed, and not followed. */
export function* walk(dir: string, depth: number): Generator<{ path: string; isDirectory: boolean }> {
  const entries = tolerating(VANISHED, () => readdirSync(dir, { withFileTypes: true })) ?? [];
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const path = join(dir, entry.name);
    yield { path, isDirectory: entry.isDirectory() };
    if (depth > 1 && entry.isDirectory()) yield* walk(path, depth - 1);
  }
}
