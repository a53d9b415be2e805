import { execFileSync } from 'node:child_process';
import { scratchDirectory } from './scratch.ts';

const WHO = {
  GIT_AUTHOR_NAME: 'Ada',
  GIT_AUTHOR_EMAIL: 'ada@a.test',
  GIT_COMMITTER_NAME: 'Ada',
  GIT_COMMITTER_EMAIL: 'ada@a.test',
};
const PRELUDE = 'commit() { git add -A; git commit -qm "$1"; }\n';

/** Runs bash in `cwd`, where `commit MESSAGE` commits everything, and gives what it printed. */
export function shell(cwd, script, env = {}) {
  const options = { cwd, env: { PATH: process.env.PATH, ...WHO, ...env }, maxBuffer: 2 ** 28, stdio: 'pipe' };
  return execFileSync('bash', ['-ec', PRELUDE + script], options)
    .toString()
    .trimEnd();
}

/** A repository for one test, with room beside it. */
export function repositoryOf(script, init = '') {
  const home = scratchDirectory();
  shell(home, `git init -qb main ${init} project; cd project; ${script}`);
  const root = `${home}/project`;
  return { root, sh: (line) => shell(root, line) };
}

/** Every file of a working tree and its .git, but for objects and the branches that `apply` makes. */
export const FINGERPRINT = `find . \\( -path ./.git/objects -o -path '*/refs/heads/stockade' \\) -prune -o -type f -exec md5sum {} + | sort`;
