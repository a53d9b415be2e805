import { spawn } from 'node:child_process';
import * as fs from 'node:fs';
import { tolerating } from '../core/errors.ts';
import { hostPaths, instancePaths } from '../core/host-paths.ts';
import { randomHex } from '../core/ids.ts';
import { WORKLOAD_TEMPLATES } from '../core/workload-templates.ts';
import {
  buildsOf,
  builtWorkload,
  CURRENT_FILE,
  imageBuilds,
  imagePath,
  requireImages,
  workloadFile,
} from './current-images.ts';
import { say } from './progress.ts';
import { ifFree } from './turns.ts';
import { PREFIXES } from './workload-recipes.ts';

/** What is being made or deleted, and so is not whole. */
const DRAFT = '.draft-';
/** A whole image that is out of the jailers' sight. */
const HIDDEN = '.hidden-';
/** Where a workload's image is being made, under a lock of its own. */
const BUILDING = '.building-';
/** A server that has not yet noticed a switch may still ask for an old image, for the first time. */
const GRACE_MS = 60_000;

export const newDraftPath = (): string => imagePath(DRAFT + randomHex(8));

/** Deleting an image can take a minute, which no server's start should wait for. The lock keeps it to one `rm`. */
function removeInBackground(path: string): void {
  const script = 'exec 3<"$1" && flock --nonblock 3 && exec rm -rf --one-file-system "$1"';
  spawn('sh', ['-c', script, 'sh', path], { stdio: 'ignore', detached: true }).unref();
}

export const buildPath = (prefix: string): string => imagePath(BUILDING + prefix);
export const buildLock = (prefix: string): string => `${hostPaths.run}/${prefix}.lock`;

/** Frees the name at once, if it is taken. */
export function discard(path: string): void {
  if (!fs.existsSync(path)) return;
  const draft = newDraftPath();
  fs.renameSync(path, draft);
  removeInBackground(draft);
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
    discard(imagePath(HIDDEN + name));
  }
}

/** Puts right what a set-up left when it was killed. The caller holds the images' lock. */
export async function recoverImages(): Promise<void> {
  for (const name of startingWith(HIDDEN)) fs.renameSync(imagePath(name), imagePath(name.slice(HIDDEN.length)));
  for (const name of startingWith(DRAFT)) removeInBackground(imagePath(name));
  for (const name of startingWith(BUILDING))
    await ifFree(buildLock(name.slice(BUILDING.length)), async () => discard(imagePath(name)));
}

/** `file` names those of `builds` that are `current`. */
function retireOthers(builds: string[], file: string, current: string[]): void {
  const switchedAtMs = fs.statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (Math.abs(Date.now() - switchedAtMs) < GRACE_MS) return;
  for (const name of builds) if (!current.includes(name)) retire(name);
}

/** Removes the superseded images that no instance needs. The caller holds the images' lock. */
export async function removeOldImages(): Promise<void> {
  // A build may lie on any of them.
  if (startingWith(BUILDING).length > 0) return;
  retireOthers(imageBuilds(), CURRENT_FILE, Object.values(requireImages().images));
  for (const template of WORKLOAD_TEMPLATES) {
    const prefix = PREFIXES[template];
    if (buildsOf(prefix).length === 0) continue;
    await ifFree(buildLock(prefix), async () =>
      retireOthers(buildsOf(prefix), workloadFile(template), [builtWorkload(template)?.image ?? '']),
    );
  }
}
