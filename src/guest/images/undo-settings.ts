import * as fs from 'node:fs';
import { dirname, resolve } from 'node:path';
import { tolerating } from '../../core/errors.ts';
import {
  LOCAL_AUTHORITY,
  MARK,
  OUT_OF_REACH,
  type Placed,
  readText,
  type Settings,
  SYSTEM_BUNDLE,
} from '../settings.ts';

/** What a file should hold once our part is out of it, or undefined if it should go. What a step wrote stays. */
function remainder(now: string, { mtime, original, text }: Placed, authorities: Set<string>): string | undefined {
  if (text === undefined) {
    // A package that makes the bundle anew drops the mark, and keeps the CA.
    if (!mtime && now.includes(MARK) && [...authorities].some((pem) => now.endsWith(MARK + pem))) return undefined;
    return [...authorities].reduce((rest, pem) => rest.replace(pem, ''), now.replace(MARK, ''));
  }
  if (now === text) return original;
  return text !== '' && now.startsWith(text) ? (original ?? '') + now.slice(text.length) : now;
}

/** `update-ca-certificates` links to each CA by its name, and to that link by a hash. */
function removeLinksToAuthority(): void {
  const dir = dirname(SYSTEM_BUNDLE);
  const names = tolerating(OUT_OF_REACH, () => fs.readdirSync(dir)) ?? [];
  const authority = tolerating(OUT_OF_REACH, () => fs.realpathSync.native(LOCAL_AUTHORITY));
  const leadsToIt = (path: string): boolean =>
    tolerating(OUT_OF_REACH, () => fs.realpathSync.native(path)) === authority;
  if (authority) for (const path of names.map((name) => resolve(dir, name)).filter(leadsToIt)) fs.unlinkSync(path);
}

/** Takes what was written for the policy out of the root again. */
export function undoSettings({ placed, madeDirectories, authorities }: Settings): void {
  if (placed.has(LOCAL_AUTHORITY)) removeLinksToAuthority();
  for (const [path, record] of placed) {
    const now = readText(path);
    if (now === undefined) continue;
    const rest = remainder(now, record, authorities);
    if (rest === undefined) fs.unlinkSync(fs.realpathSync.native(path));
    else if (rest !== now) {
      fs.writeFileSync(path, rest, 'latin1');
      if (record.mtime && rest === record.original) fs.utimesSync(path, record.mtime, record.mtime);
    }
  }
  placed.clear();
  for (const dir of madeDirectories.splice(0).sort().reverse()) {
    tolerating(['ENOTEMPTY', ...OUT_OF_REACH], () => fs.rmdirSync(dir));
  }
}
