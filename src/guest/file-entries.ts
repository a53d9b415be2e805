import { lstatSync, readdirSync, readlinkSync, realpathSync, statSync } from 'node:fs';
import { basename } from 'node:path';
import { EARLIEST_MS, type FileEntry, LATEST_MS } from '../channel/protocol.ts';
import { StockadeError, tolerating } from '../core/errors.ts';
import type { Accounts } from './accounts.ts';
import { readMetadata } from './xattrs.ffi.ts';

/** What becomes of a path that is being changed, or is closed to us, while a tree is walked. */
export const VANISHED = ['ENOENT', 'ENOTDIR', 'ELOOP', 'EACCES', 'ENAMETOOLONG'];

/** A link shows the type and mode of what it leads to. Bytes of a name that are not UTF-8 show as U+FFFD. */
export function describe(accounts: Accounts, path: string | Buffer): FileEntry {
  const own = lstatSync(path);
  const isLink = own.isSymbolicLink();
  const target = isLink ? tolerating(VANISHED, () => statSync(path)) : own;
  return {
    name: basename(String(path)) || '/',
    path: String(path),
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

export function childOf(dir: Buffer, name: Buffer): Buffer {
  return Buffer.concat(dir.length === 1 ? [dir, name] : [dir, Buffer.from('/'), name]);
}

/** What is under `dir`, sorted by name and depth first. Links are listed, and not followed. */
export function* walk(dir: Buffer, depth: number): Generator<{ path: Buffer; entered: boolean }> {
  for (const name of (tolerating(VANISHED, () => readdirSync(dir, 'buffer')) ?? []).sort(Buffer.compare)) {
    const path = childOf(dir, name);
    const entered = depth > 1 && tolerating(VANISHED, () => lstatSync(path).isDirectory()) === true;
    yield { path, entered };
    if (entered) yield* walk(path, depth - 1);
  }
}
