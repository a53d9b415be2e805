import { rmdirSync, rmSync } from 'node:fs';
import { dirname } from 'node:path';
import { dataDirPaths } from '../../config/data-dir.ts';
import { tolerating } from '../../core/errors.ts';
import { defaultConfigFile, defaultDataDir, loginDir, savedLogins, userCacheDir } from '../user-files.ts';
import { isThere } from './survey.ts';

/** A directory of the user's, and what Stockade keeps in it. It may hold other things, which stay. */
export interface OwnFiles {
  dir: string;
  what: string;
  paths: string[];
}

export function ownFiles(): OwnFiles[] {
  const dataDirs = new Set([defaultDataDir(), ...savedLogins().map(({ dataDir }) => dataDir)]);
  const what = 'the database, with its secrets and audit log';
  return [
    ...[...dataDirs].map((dir) => ({ dir, what, paths: Object.values(dataDirPaths(dir)) })),
    { dir: dirname(defaultConfigFile()), what: 'stockade.yaml', paths: [defaultConfigFile()] },
    { dir: userCacheDir(), what: 'caches', paths: [userCacheDir()] },
    // Last, since they are how a second attempt finds the data directories.
    { dir: dirname(loginDir()), what: "the CLI's keys", paths: [loginDir()] },
  ].filter(({ dir }) => isThere(dir));
}

/** Gives the directories that had to stay. */
export function removeOwnFiles(all: OwnFiles[]): string[] {
  for (const { dir, paths } of all) {
    for (const path of paths) rmSync(path, { recursive: true, force: true });
    tolerating(['ENOENT', 'ENOTEMPTY', 'ENOTDIR', 'EBUSY', 'EACCES'], () => rmdirSync(dir));
  }
  return all.map(({ dir }) => dir).filter(isThere);
}
