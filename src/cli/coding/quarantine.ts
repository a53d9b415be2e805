import { copyFileSync, readdirSync, readFileSync } from 'node:fs';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { formatBytes, GiB } from '../../core/units.ts';
import { Git, nulSeparated } from './git.ts';
import { packHarvest, type ReadAt, SHRINK } from './harvest-pack.ts';
import { lendObjects, type Repository } from './repository.ts';
import type { StartingPoint } from './starting-point.ts';

/** An agent's work, checked. It is in a repository of its own, which reads the user's objects and none of their settings. */
export interface Work {
  git: Git;
  directory: string;
  start: StartingPoint;
  /** Where the agent's commits end. With none, it is the start's. */
  head?: string;
  /** The working tree that it left. */
  tree: string;
  /** Its commits, oldest first. */
  commits: string[];
  /** Whether they no longer follow from the start's HEAD. */
  isRewritten: boolean;
  /** Whether its .git was past use, so that only its files came back. */
  isWrecked: boolean;
}

const TIMEOUT_MS = 300_000;
const MAX_COMMITS = 1000;
const MAX_CHECKOUT_GROWTH = 4 * GiB;
const TRY_SQUASH = 'If the fault is in one of its commits, --squash takes the files alone.';
const REFUSED = { code: 'denied', message: "The agent's work is refused", hint: TRY_SQUASH } as const;
const AUTHOR = { NAME: 'Stockade', EMAIL: 'agent@stockade.invalid' };

const refused = (why: string): StockadeError =>
  new StockadeError('denied', `${REFUSED.message}: ${why}`, { hint: TRY_SQUASH });
const lines = (text: string): string[] => text.split('\n').filter(Boolean);
export const notIn = (head: string | undefined): string[] => (head ? [`^${head}`] : []);

async function openQuarantine(repository: Repository, directory: string): Promise<Git> {
  const identity = ['AUTHOR', 'COMMITTER'].flatMap((role) =>
    Object.entries(AUTHOR).map(([field, value]) => [`GIT_${role}_${field}`, value]),
  );
  const env = {
    ...{ PATH: process.env.PATH, HOME: directory, GIT_DIR: directory, LC_ALL: 'C' },
    ...{ GIT_CONFIG_NOSYSTEM: '1', GIT_ATTR_NOSYSTEM: '1', ...Object.fromEntries(identity) },
  };
  const git = new Git(directory, env, TIMEOUT_MS);
  await git.bytes(['init', '-q', '--bare', '--template=', `--object-format=${repository.format}`]);
  await lendObjects(repository, `${directory}/objects`);
  const shallow = await repository.pathOf('shallow');
  tolerating(['ENOENT'], () => copyFileSync(shallow, `${directory}/shallow`));
  return git;
}

export function commitTree(git: Git, tree: string, parent: string | undefined, message: string): Promise<string> {
  return git.text(['commit-tree', ...(parent ? ['-p', parent] : []), '-m', message, tree], { failure: REFUSED });
}

/** Otherwise a guest that knew the id of a stash, or of another branch's file, could have it put in the branch. */
async function requireSent(git: Git, directory: string, carrier: string, revisions: string[]): Promise<void> {
  const packs = `${directory}/objects/pack`;
  const index = readdirSync(packs).find((name) => name.endsWith('.idx'));
  const listing = await git.text(['show-index', `--object-format=${carrier.length === 40 ? 'sha1' : 'sha256'}`], {
    input: [readFileSync(`${packs}/${index}`)],
  });
  const sent = new Set(lines(listing).map((line) => line.split(' ')[1])).add(carrier);
  const used = await git.text(['rev-list', '--objects', '--no-object-names', carrier, ...revisions, '--'], {
    failure: REFUSED,
  });
  const other = lines(used).find((id) => !sent.has(id));
  if (other) throw refused(`it names the object ${other}, which it did not send`);
}

async function checkoutBytes(git: Git, tree: string): Promise<number> {
  const listing = await git.bytes(['ls-tree', '-r', '-t', '-l', '-z', tree], { failure: REFUSED });
  return nulSeparated(listing).reduce((sum, entry) => sum + Number(/^\S+ blob \S+ +(\d+)/.exec(entry)?.[1] ?? 0), 0);
}

/** A few trees that name each other many times over stand for more files than a disk holds. A listing's size is bounded. */
async function requireModestTrees(
  git: Git,
  { start, tree, commits }: Pick<Work, 'start' | 'tree' | 'commits'>,
): Promise<void> {
  if ((await checkoutBytes(git, tree)) - (await checkoutBytes(git, start.tree)) > MAX_CHECKOUT_GROWTH) {
    const message = `The agent's files are more than ${formatBytes(MAX_CHECKOUT_GROWTH)} larger than yours`;
    throw new StockadeError('too_large', message, { hint: SHRINK });
  }
  for (const commit of commits) await git.bytes(['ls-tree', '-r', '-t', '--name-only', commit], { failure: REFUSED });
}

/** Takes what `HARVEST` printed into `directory`, and checks it. The user's repository is only read. */
export async function quarantine(
  repository: Repository,
  directory: string,
  start: StartingPoint,
  harvest: { read: ReadAt; wantsCommits: boolean },
): Promise<Work> {
  const git = await openQuarantine(repository, directory);
  const { claim, pack } = packHarvest(harvest.read, repository.format);
  await git.bytes(['index-pack', '--stdin', '--strict'], { input: pack, failure: REFUSED });
  const claimed = harvest.wantsCommits ? claim.head : undefined;
  if (claimed && (await git.ask(['cat-file', '-t', claimed])) !== 'commit') throw refused('its HEAD is not a commit');
  const [head, { tree }] = [claimed ?? start.head, claim];
  // A tree is compared with the start's only as part of a commit.
  const carrier = await commitTree(git, tree, start.head, '.');
  await requireSent(git, directory, carrier, [...(head ? [head] : []), ...notIn(start.head)]);
  if ((await git.ask(['rev-list', '--objects', '--quiet', start.tree, '--'])) === undefined) {
    throw new StockadeError('not_found', 'The files that the agent started from are neither here nor in its sandbox', {
      hint: 'Run this in the repository that the session was started in.',
    });
  }
  const commits = head
    ? lines(await git.text(['rev-list', '--reverse', '--topo-order', head, ...notIn(start.head), '--']))
    : [];
  if (commits.length > MAX_COMMITS) throw refused(`it has more than ${MAX_COMMITS} commits`);
  await requireModestTrees(git, { start, tree, commits });
  const isRewritten =
    Boolean(start.head && head) &&
    (await git.ask(['merge-base', '--is-ancestor', `${start.head}`, `${head}`])) === undefined;
  const isWrecked = harvest.wantsCommits && start.head !== undefined && claimed === undefined;
  return { git, directory, start, head, tree, commits, isRewritten, isWrecked };
}
