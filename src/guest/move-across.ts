import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { StockadeError, tolerating } from '../core/errors.ts';
import { childOf } from './file-entries.ts';
import { readMetadata, replaceMetadata } from './xattrs.ffi.ts';

function copyTree(from: Buffer, to: Buffer): void {
  const stats = fs.lstatSync(from);
  if (stats.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(from, 'buffer'), to);
  else if (stats.isFile()) fs.copyFileSync(from, to);
  else if (stats.isDirectory()) {
    fs.mkdirSync(to);
    for (const name of fs.readdirSync(from, 'buffer')) copyTree(childOf(from, name), childOf(to, name));
  } else
    throw new StockadeError(
      'invalid_argument',
      `${from} is a pipe or a socket, which cannot be moved to another filesystem`,
    );
  tolerating(['EPERM'], () => fs.lchownSync(to, stats.uid, stats.gid));
  if (!stats.isSymbolicLink()) {
    replaceMetadata(to, readMetadata(from) ?? {});
    fs.chmodSync(to, stats.mode);
  }
  fs.lutimesSync(to, stats.atime, stats.mtime);
}

/**
 * For when a mount lies between the two, or a directory comes from the image, where an overlay cannot rename it.
 * It copies beside the destination and renames, so that the rules of `rename` still decide what may be replaced.
 */
export function moveAcross(source: string, destination: string): void {
  fs.accessSync(dirname(source), fs.constants.W_OK);
  const staging = fs.mkdtempSync(join(dirname(destination), '.stockade-'));
  try {
    copyTree(Buffer.from(source), Buffer.from(`${staging}/copy`));
    fs.renameSync(`${staging}/copy`, destination);
  } finally {
    fs.rmSync(staging, { recursive: true, force: true });
  }
  if (fs.lstatSync(source).isDirectory()) fs.rmSync(source, { recursive: true });
  else fs.unlinkSync(source);
}
