import * as fs from 'node:fs';
import { basename } from 'node:path';
import { hostPaths } from '../core/host-paths.ts';
import { sha256 } from '../core/ids.ts';
import { writeJsonFile } from '../core/json-file.ts';
import {
  describeVersions,
  findRuntime,
  type InstalledRuntime,
  KERNEL_TIERS,
  requireTier,
  runtimeRecordPath,
  THIS_HOST,
} from '../core/tier-runtimes.ts';
import type { KernelTier } from '../core/tiers.ts';
import { DebianPackages } from './debian-packages.ts';
import { hostCommand } from './host-command.ts';
import { installPackages, TO_FETCH_PACKAGES } from './host-packages.ts';
import { TIER_DRAFT as DRAFT, removeOldTiers } from './old-tiers.ts';
import { say, showProgress } from './progress.ts';
import { TIER_RECIPES } from './tier-recipes.ts';
import { ifFree, inTurn } from './turns.ts';

const TIERS_LOCK = `${hostPaths.run}/tiers.lock`;

/** A newer version's tree is left in place, or two versions on one host would undo each other's set-up. */
function isCurrent(tier: KernelTier): boolean {
  return THIS_HOST.isInstalled(tier) && (findRuntime(tier)?.revision ?? 0) >= TIER_RECIPES[tier].revision;
}

async function unpack(file: string, root: string, leaveOut: string[]): Promise<void> {
  const tar = ['tar', '--extract', '--keep-directory-symlink', '--no-same-owner', `--directory=${root}`];
  const script = 'dpkg-deb --fsys-tarfile "$0" | "$@"';
  const excluded = leaveOut.map((path) => `--exclude=./${path}`);
  await hostCommand(['bash', '-o', 'pipefail', '-c', script, file, ...tar, ...excluded], { name: 'unpacking' });
}

async function makeTree(tier: KernelTier, debian: DebianPackages, count: number, root: string): Promise<void> {
  const recipe = TIER_RECIPES[tier];
  const draft = `${DRAFT}/${tier}`;
  for (const name of ['dev', 'etc', 'proc', 'run', 'sys', 'tmp']) fs.mkdirSync(`${draft}/${name}`, { recursive: true });
  for (const name of ['bin', 'lib', 'lib64', 'sbin']) {
    fs.mkdirSync(`${draft}/usr/${name}`, { recursive: true });
    fs.symlinkSync(`usr/${name}`, `${draft}/${name}`);
  }
  const progress = showProgress(`installing the ${tier} tier from Debian 13's packages`);
  let steps = 0;
  const step = (detail: string): void => progress.update(Math.min(++steps / (2 * count + 1), 0.99), detail);
  try {
    for (const file of await debian.download(recipe, (name) => step(`Fetching ${name}`))) {
      step(`Unpacking ${basename(file).split('_')[0]}`);
      await unpack(file, draft, recipe.leaveOut);
    }
    await recipe.finish?.(draft);
    await hostCommand(['chmod', '-R', 'a+rX,go-w,a-s', draft]);
    await hostCommand(['sync', '--file-system', draft]);
    fs.renameSync(draft, root);
    progress.update(1, 'Done');
  } finally {
    progress.end();
  }
}

async function install(tier: KernelTier, debian: DebianPackages): Promise<void> {
  const recipe = TIER_RECIPES[tier];
  const all = Object.entries(await debian.versions(recipe));
  const id = sha256(JSON.stringify([recipe.revision, all])).slice(0, 16);
  const root = `${hostPaths.tiers}/${tier}-${id}`;
  if (!fs.existsSync(root)) await makeTree(tier, debian, all.length, root);
  const versions = Object.fromEntries(all.filter(([name]) => recipe.boundary.test(name)));
  const runtime: InstalledRuntime = { id, root, revision: recipe.revision, versions, installedAtMs: Date.now() };
  const former = findRuntime(tier);
  writeJsonFile(runtimeRecordPath(tier), runtime, { flush: true, mode: 0o644 });
  await hostCommand(['sync', hostPaths.tiers]);
  if (!former) return;
  if (describeVersions(former) === describeVersions(runtime)) return say(`the ${tier} tier is up to date`);
  say(
    `new ${tier} sandboxes get ${describeVersions(runtime)}, and running ones keep what they have. Memory that another ` +
      'version has stored, in pauses and snapshots, can no longer be restored; their files can, with --files-only',
  );
}

function installAll(wanted: () => KernelTier[]): Promise<void> {
  return inTurn(TIERS_LOCK, async () => {
    const tiers = wanted();
    if (tiers.length === 0) return;
    await installPackages(TO_FETCH_PACKAGES);
    fs.mkdirSync(hostPaths.tiers, { recursive: true });
    fs.rmSync(DRAFT, { recursive: true, force: true });
    fs.mkdirSync(DRAFT, { mode: 0o700 });
    try {
      say("fetching Debian 13's package lists");
      const debian = await DebianPackages.fetchLists(`${DRAFT}/apt`);
      for (const tier of tiers) await install(tier, debian);
    } finally {
      fs.rmSync(DRAFT, { recursive: true, force: true });
    }
  });
}

export interface TiersWanted {
  /** Each is installed if it is missing. */
  install: KernelTier[];
  /** Each gets the mirror's newest packages if it is installed. */
  refresh: KernelTier[];
}

/** As root. With nothing to fetch it needs no network, and waits for no other set-up. */
export async function ensureTiers({ install, refresh }: TiersWanted): Promise<void> {
  for (const tier of install) requireTier(tier, { emulateMicrovms: true }, { ...THIS_HOST, isInstalled: () => true });
  const isDue = (tier: KernelTier): boolean =>
    (install.includes(tier) && !isCurrent(tier)) || (refresh.includes(tier) && findRuntime(tier) !== undefined);
  if (KERNEL_TIERS.some(isDue)) await installAll(() => KERNEL_TIERS.filter(isDue));
  await ifFree(TIERS_LOCK, async () => removeOldTiers());
}
