import * as fs from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { hostPaths, instancePaths } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';
import { CURRENT_FILE, imageBuilds, imagePath, requireImages } from './current-images.ts';
import { hostCommand } from './host-command.ts';
import { say } from './progress.ts';

/** What is being made or deleted, and so is not whole. */
const DRAFT = '.draft-';
/** A whole image that is out of the jailers' sight. */
const HIDDEN = '.hidden-';
/** A server that has not yet noticed a switch may still ask for an old image, for the first time. */
const GRACE_MS = 60_000;

export const newDraftPath = (): string => imagePath(DRAFT + randomHex(8));

/** What cannot be deleted only takes room, and must not keep a server from starting. */
export async function removeDraft(path: string): Promise<void> {
  await hostCommand(['rm', '-rf', '--one-file-system', path]).catch(() => say(`cannot remove ${path}`));
}

function isPinned(name: string): boolean {
  const instances = tolerating(['ENOENT'], () => fs.readdirSync(hostPaths.stores)) ?? [];
  return instances.some((instance) => fs.existsSync(`${instancePaths(instance).store}/bases/${name}`));
}

const startingWith = (prefix: string): string[] =>
  fs.readdirSync(hostPaths.images).filter((name) => name.startsWith(prefix));

/** A jailer pins, then looks for the image. This hides the image, then looks for pins. So one of the two sees the other. */
function retire(name: string): void {
  if (isPinned(name)) return;
  fs.renameSync(imagePath(name), imagePath(HIDDEN + name));
  if (isPinned(name)) fs.renameSync(imagePath(HIDDEN + name), imagePath(name));
  else {
    say(`removing the superseded image ${name}`);
    fs.renameSync(imagePath(HIDDEN + name), newDraftPath());
  }
}

/** Puts right what a set-up left when it was killed. The caller holds the images' lock. */
export async function recoverImages(): Promise<void> {
  for (const name of startingWith(HIDDEN)) fs.renameSync(imagePath(name), imagePath(name.slice(HIDDEN.length)));
  for (const name of startingWith(DRAFT)) await removeDraft(imagePath(name));
}

/** Removes the superseded images that no instance needs. The caller holds the images' lock. */
export async function removeOldImages(): Promise<void> {
  if (Math.abs(Date.now() - fs.statSync(CURRENT_FILE).mtimeMs) < GRACE_MS) return;
  const current = Object.values(requireImages().images);
  for (const name of imageBuilds()) if (!current.includes(name)) retire(name);
  await recoverImages();
}
