import { terminalText } from '../../core/terminal-text.ts';
import { say } from '../../setup/progress.ts';
import { print } from '../output.ts';
import { findSession, type WorkOptions, withWork } from './fetch-work.ts';
import { makeBranch, type OwnChanges, requireNewBranch } from './new-branch.ts';

const OWN_CHANGES: Record<OwnChanges, string | undefined> = {
  none: undefined,
  apart: "the changes that you had not committed are its first commit, and the agent's are its second",
  mixed: "the changes that you had not committed are in it too, among the agent's",
};

export async function applyWork(id: string | undefined, options: WorkOptions & { branch?: string }): Promise<void> {
  const found = await findSession(id, options);
  const { repository, session } = found;
  const { branch = `stockade/${session.id}` } = options;
  await requireNewBranch(repository, branch);
  await withWork(found, options, async (work) => {
    if (work.tree === work.start.tree && work.commits.length === 0) {
      process.exitCode = 1;
      return say('the agent has changed nothing, so no branch is made');
    }
    const own = OWN_CHANGES[await makeBranch(repository, work, branch, session.id)];
    print(terminalText(branch));
    say('made this branch, and left your working tree as it was. Read it before you run anything from it');
    if (own)
      say(`${own}.\n  You still have them, so put them aside before you switch to it: git stash --include-untracked`);
  });
}
