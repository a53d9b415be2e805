import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { rawPath } from '../../core/tree-pack.ts';
import { nulSeparated } from './git.ts';
import { lendObjects, openRepository, type Repository } from './repository.ts';
import type { Snapshot } from './starting-point.ts';

/** What the user should know of a copy. */
export interface SeedFacts {
  submodules: string[];
  usesLfs: boolean;
  isCut: boolean;
}

/** Commits whose parents stay behind, because the repository lacks them or they are past `depth`. */
async function boundaryOf({ git, pathOf }: Repository, head?: string, depth?: number): Promise<string[]> {
  if (head === undefined) return [];
  const path = await pathOf('shallow');
  const shallow = new Set(existsSync(path) ? readFileSync(path, 'utf8').split('\n') : []);
  if (depth === undefined && shallow.size === 0) return [];
  const listed = await git.text(['rev-list', '--parents', `--max-count=${depth ?? -1}`, head, '--']);
  const commits = listed.split('\n').map((line) => line.split(' ') as [string, ...string[]]);
  const taken = new Set(commits.map(([id]) => id));
  return commits
    .filter(([id, ...parents]) => shallow.has(id) || parents.some((one) => !taken.has(one)))
    .map(([id]) => id);
}

/** Git packs only what these lead to, so that no other branch, stash or dropped commit goes along. */
async function pack(repository: Repository, objects: string, revisions: string[]): Promise<void> {
  await lendObjects(repository, objects);
  await repository.git.bytes(['pack-objects', '-q', '--revs', '--delta-base-offset', `${objects}/pack/pack`], {
    input: [`${revisions.join('\n')}\n`],
    env: { GIT_OBJECT_DIRECTORY: objects },
    failure: { code: 'invalid_argument', message: `Cannot pack ${repository.root}`, hint: 'Try --depth 1.' },
  });
  rmSync(`${objects}/info`, { recursive: true });
}

/** Packs the commit that each submodule has checked out, as a tree alone. Gives each one's path and tree. */
async function packSubmodules(
  parent: Repository,
  tree: string,
  objects: string,
  above = '',
): Promise<[string, string][]> {
  const found: [string, string][] = [];
  for (const entry of nulSeparated(await parent.git.bytes(['ls-tree', '-r', '-d', '-z', tree]))) {
    const path = rawPath(entry.slice(entry.indexOf('\t') + 1)).toString();
    if (!entry.startsWith('160000 ') || !existsSync(`${parent.root}/${path}/.git`)) continue;
    const submodule = await openRepository(`${parent.root}/${path}`, 'Repair it with "git submodule update".');
    const own = await submodule.git.ask(['rev-parse', '-q', '--verify', 'HEAD^{tree}']);
    if (!own || submodule.prefix !== '' || submodule.format !== parent.format) continue;
    await pack(submodule, objects, [own]);
    found.push([above + path, own], ...(await packSubmodules(submodule, own, objects, `${above}${path}/`)));
  }
  return found;
}

/** Fills `directory` with all that `PLANT` makes a repository of. */
export async function writeSeed(
  repository: Repository,
  snapshot: Snapshot,
  directory: string,
  depth?: number,
): Promise<SeedFacts> {
  const { git } = repository;
  const { head, tree, indexTree } = snapshot;
  const objects = `${directory}/objects`;
  mkdirSync(objects, { recursive: true });
  // A partial clone would fetch its whole history, one object at a time.
  const isPartial = await git.ask(['config', '--get-regexp', '^(remote\\..*\\.promisor|extensions\\.partialclone)$']);
  const boundary = await boundaryOf(repository, head, depth ?? (isPartial ? 1 : undefined));
  await pack(repository, objects, [...boundary.map((id) => `--shallow ${id}`), head ?? tree, indexTree, tree]);
  if (boundary.length > 0) writeFileSync(`${directory}/shallow`, `${boundary.join('\n')}\n`);
  const submodules = await packSubmodules(repository, tree, objects);
  writeFileSync(`${directory}/submodules`, submodules.map(([path, own]) => `${own}\0${path}\0`).join(''));
  const usesLfs = await git.ask(['grep', '-q', '-F', 'filter=lfs', tree, '--', ':(glob)**/.gitattributes']);
  return { submodules: submodules.map(([path]) => path), usesLfs: usesLfs !== undefined, isCut: boundary.length > 0 };
}
