import { createHash } from 'node:crypto';
import { mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { resolve } from 'node:path';
import { StockadeError } from '../../core/errors.ts';
import { isDirectory } from '../building/recipes.ts';
import { Git } from './git.ts';

export type ObjectFormat = 'sha1' | 'sha256';

/** One of the user's working trees. Its `git` has the user's settings, and is never shown what has not been checked. */
export interface Repository {
  git: Git;
  root: string;
  /** Of the directory that was named, below the root. It is empty or ends in a slash. */
  prefix: string;
  format: ObjectFormat;
  /** These two name it in a session's metadata, without telling the server where it is. */
  id: string;
  worktreeId: string;
  /** Of a file that git keeps, such as `index`. */
  pathOf(name: string): Promise<string>;
}

/** A hook or an alias inherits these, and they would win over the directory that was named. */
const LOCATING = /^GIT_(DIR|WORK_TREE|COMMON_DIR|INDEX_FILE|OBJECT_DIRECTORY|NAMESPACE|PREFIX|\w+_PATHSPECS)$/;

const idOf = (path: string): string =>
  createHash('sha256')
    .update(`${hostname()}\0${realpathSync(path)}`)
    .digest('hex')
    .slice(0, 32);

export async function openRepository(directory: string, hint: string): Promise<Repository> {
  if (!isDirectory(directory)) throw new StockadeError('not_found', `${directory} is not a directory`, { hint });
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !LOCATING.test(name)));
  const there = new Git(directory, env);
  const failure = { code: 'invalid_argument', message: `Cannot use ${resolve(directory)}`, hint } as const;
  const root = await there.text(['rev-parse', '--show-toplevel'], { failure });
  const git = new Git(root, env);
  const [prefix, format, common] = await Promise.all([
    there.text(['rev-parse', '--show-prefix']),
    git.text(['rev-parse', '--show-object-format']),
    git.text(['rev-parse', '--git-common-dir']),
  ]);
  return {
    ...{ git, root, prefix, format: format === 'sha256' ? format : 'sha1' },
    ...{ id: idOf(resolve(root, common)), worktreeId: idOf(root) },
    pathOf: async (name) => resolve(root, await git.text(['rev-parse', '--git-path', name])),
  };
}

/** Lets git read the repository's objects through the directory `objects`, to which it writes new ones. */
export async function lendObjects(repository: Repository, objects: string): Promise<void> {
  const quoted = (await repository.pathOf('objects')).replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n');
  for (const name of ['info', 'pack']) mkdirSync(`${objects}/${name}`, { recursive: true });
  writeFileSync(`${objects}/info/alternates`, `"${quoted}"\n`);
}
