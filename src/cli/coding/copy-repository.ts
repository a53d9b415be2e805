import type { ApiClient } from '../../client/api-client.ts';
import { Sessions } from '../../client/sessions.ts';
import { StockadeError } from '../../core/errors.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { say } from '../../setup/progress.ts';
import { copyIn } from '../copying.ts';
import { PLANT, SEED } from './guest-scripts.ts';
import type { Repository } from './repository.ts';
import { withScratch } from './scratch-space.ts';
import { type SeedFacts, writeSeed } from './seed.ts';
import type { Snapshot } from './starting-point.ts';

const MAX_NAMES = 5;

const some = (names: string[]): string =>
  names.slice(0, MAX_NAMES).join(', ') + (names.length > MAX_NAMES ? ` and ${names.length - MAX_NAMES} more` : '');

function* remarks({ root, prefix }: Repository, snapshot: Snapshot, facts: SeedFacts): Generator<string> {
  const { branch, head, untracked, nested } = snapshot;
  const history = head ? `${facts.isCut ? 'recent ' : ''}history of ${branch ?? head.slice(0, 12)} and the ` : '';
  const extra = untracked > 0 ? `, with ${untracked} untracked file${untracked === 1 ? '' : 's'}` : '';
  yield `copied in the ${history}working tree of ${prefix ? 'all of ' : ''}${root}${extra}`;
  if (nested.length > 0) yield `left out, as repositories of their own: ${some(nested)}`;
  if (facts.submodules.length > 0) yield `changes in submodules will not come back: ${some(facts.submodules)}`;
  if (facts.usesLfs) yield 'files in Git LFS went in as pointers';
}

export interface RepositoryCopy {
  repository: Repository;
  snapshot: Snapshot;
  depth?: number;
  /** Whose name the agent's commits bear. */
  author: string;
}

export async function copyRepository(
  client: ApiClient,
  { sandbox, user }: { sandbox: string; user: string },
  { repository, snapshot, depth, author }: RepositoryCopy,
): Promise<void> {
  const facts = await withScratch(async (scratch) => {
    const written = await writeSeed(repository, snapshot, `${scratch}/seed`, depth);
    await copyIn(client, { sandbox, user, source: `${scratch}/seed`, destination: `~/${SEED}` });
    return written;
  });
  const { branch = '', head = '', indexTree, tree } = snapshot;
  const command = [
    'bash',
    '-c',
    PLANT,
    'plant',
    repository.format,
    branch,
    head,
    indexTree,
    tree,
    author,
    repository.prefix,
  ];
  const { exitCode, stderr } = await new Sessions(client).exec(sandbox, command, { user, workdir: '/' });
  if (exitCode !== 0) {
    throw new StockadeError(
      'invalid_argument',
      `Cannot check out the repository inside: ${stderr.toString().trim().slice(-1000)}`,
      {
        hint: "If it is too large for the policy's disk, try --depth 1.",
      },
    );
  }
  for (const remark of remarks(repository, snapshot, facts)) say(terminalText(remark));
}
