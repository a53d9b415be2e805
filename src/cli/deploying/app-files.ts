import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { join, posix } from 'node:path';
import { StockadeError } from '../../core/errors.ts';
import { IgnoreRules } from '../../dockerfile/ignore-rules.ts';
import { ContextTree, type Entries } from '../building/context-tree.ts';
import { isDirectory, MAX_CONTEXT_ENTRIES, readText } from '../building/recipes.ts';

const IGNORE_FILES = ['.dockerignore', '.stockadeignore'];
/** These hold credentials more often than not, and a web server may hand out whatever lies beside it. */
const PRIVATE_NAMES = '.git .git-credentials .env .env.* *.env .envrc .npmrc .pypirc .netrc .ssh .aws'.split(' ');
const PRIVATE = PRIVATE_NAMES.map((name) => `**/${name}`);

export interface AppFiles {
  root: string;
  entries: Entries;
  /** What was left out for its name alone, and not by an ignore file. */
  withheld: string[];
}

async function ignoreLines(directory: string): Promise<string[]> {
  let lines: string[] = [];
  for (const file of IGNORE_FILES.map((name) => join(directory, name)).filter(existsSync)) {
    const text = await readText(file);
    // For a mistake's file and line.
    IgnoreRules.parse(file, text);
    lines = lines.concat(text.split('\n').filter((line) => !/^\uFEFF?#/.test(line)));
  }
  return lines.map((line) => line.trim());
}

export function requireDirectory(directory: string): string {
  if (isDirectory(directory)) return realpathSync(directory);
  throw new StockadeError('not_found', `${directory} is not a directory`, {
    hint: 'Name the directory to deploy, and put the command after "--".',
  });
}

/** What of a directory is deployed. */
export async function appFiles(directory: string, maxBytes: number): Promise<AppFiles> {
  const root = requireDirectory(directory);
  const lines = await ignoreLines(directory);
  const [ignored, hidden] = [IgnoreRules.of(lines), IgnoreRules.of(PRIVATE)];
  // "!src" must not bring src/.env back. Only an exception that names a private file does.
  const named = lines.filter((line) => line.startsWith('!') && hidden.ignores(line.slice(1).trim().split('/')));
  const tree = new ContextTree(root, ignored, { maxBytes, maxEntries: MAX_CONTEXT_ENTRIES });
  const { entries } = tree.select({ patterns: ['.'], excludes: [...PRIVATE, ...named] });
  const directories = [...entries].flatMap(([name, { stats }]) => (stats.isDirectory() ? name : []));
  const withheld = ['', ...directories]
    .flatMap((above) => readdirSync(join(root, above)).map((name) => posix.join(above, name)))
    .filter((path) => !entries.has(path) && hidden.ignores(path.split('/')) && !ignored.ignores(path.split('/')));
  return { root, entries, withheld };
}
