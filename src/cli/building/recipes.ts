import { createReadStream, existsSync, realpathSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { Readable } from 'node:stream';
import { StockadeError } from '../../core/errors.ts';
import { formatBytes } from '../../core/units.ts';
import { planDockerfile } from '../../dockerfile/dockerfile.ts';
import { IgnoreRules } from '../../dockerfile/ignore-rules.ts';
import type { Login, Plan, Source } from '../../dockerfile/plan.ts';
import type { SelectFiles } from '../../dockerfile/stage-scope.ts';
import { MAX_DOCKERFILE_BYTES, readStatements } from '../../dockerfile/statements.ts';
import { ContextTree } from './context-tree.ts';
import { savedLogin } from './registry-logins.ts';
import type { Uploads } from './uploads.ts';

/** What a plan depends on that only the server knows. */
export interface Builder {
  architecture: string;
  maxUploadBytes: number;
}

/** What to build. Making one finds the mistakes that need no server to be found. */
export interface Recipe {
  /** Names it among the files whose digests are remembered. */
  subject?: string;
  plan(builder: Builder, uploads: Uploads, warn: (message: string) => void): Plan;
}

export interface DockerfileChoice {
  directory: string;
  file?: string;
  target?: string;
  buildArgs?: Record<string, string>;
}

const USUAL_NAMES = ['Dockerfile', 'dockerfile', 'Containerfile'];
export const MAX_CONTEXT_ENTRIES = 500_000;
const STDIN = '-';

const notFound = (message: string, hint: string): StockadeError => new StockadeError('not_found', message, { hint });
export const isDirectory = (path: string): boolean => existsSync(path) && statSync(path).isDirectory();

export async function readText(name: string, source: Readable = createReadStream(name)): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of source) {
    if ((size += chunk.length) > MAX_DOCKERFILE_BYTES)
      throw new StockadeError('too_large', `${name} is larger than ${formatBytes(MAX_DOCKERFILE_BYTES)}`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

function findDockerfile({ directory, file }: DockerfileChoice): string {
  if (!isDirectory(directory))
    throw notFound(`${directory} is not a directory`, 'Name the directory to build from, and a Dockerfile with -f.');
  if (file === STDIN) return file;
  const found = (file ? [file] : USUAL_NAMES.map((name) => join(directory, name))).find(
    (path) => existsSync(path) && !isDirectory(path),
  );
  if (found) return found;
  if (file) throw notFound(`There is no file ${file}`, 'The path starts at the current directory.');
  throw notFound(
    `There is no Dockerfile in ${realpathSync(directory)}`,
    'Name one with -f, or use --image or --tools.',
  );
}

export async function dockerfileRecipe(choice: DockerfileChoice): Promise<Recipe> {
  const { directory, target, buildArgs } = choice;
  const path = findDockerfile(choice);
  const file = path === STDIN ? 'stdin' : path;
  const text = await readText(file, path === STDIN ? process.stdin : undefined);
  readStatements(file, text);
  const ignoreFile = [`${path}.dockerignore`, join(directory, '.dockerignore')].find(existsSync);
  const ignored = ignoreFile ? IgnoreRules.parse(ignoreFile, await readText(ignoreFile)) : IgnoreRules.of([]);
  const root = realpathSync(directory);
  return {
    subject: [root, path === STDIN ? '' : realpathSync(path), target].join('\0'),
    plan({ architecture, maxUploadBytes }, uploads, warn) {
      const tree = new ContextTree(root, ignored, { maxBytes: maxUploadBytes, maxEntries: MAX_CONTEXT_ENTRIES });
      const select: SelectFiles = (selection) => {
        const { entries, matched: paths } = tree.select(selection);
        if (paths.length === 0) return undefined;
        return { type: 'upload', upload: uploads.addTree(paths.join(' '), entries), paths };
      };
      const options = { file, architecture, target, buildArgs, select, loginFor: savedLogin };
      const { plan, unusedArgs } = planDockerfile(text, options);
      for (const name of unusedArgs) warn(`--build-arg ${name} has no effect, since ${file} has no ARG ${name}`);
      return plan;
    },
  };
}

const planOf = (source: Source, name: string): Plan => ({ stages: [{ source, steps: [], label: `FROM ${name}` }] });

export function archiveRecipe(path: string): Recipe {
  if (path === STDIN) {
    return {
      plan: (_, uploads) => planOf({ type: 'archive', upload: uploads.addStream('stdin', process.stdin) }, 'stdin'),
    };
  }
  if (!existsSync(path) || isDirectory(path))
    throw notFound(`There is no file ${path}`, 'Make one with: docker save -o FILE IMAGE');
  return {
    subject: path,
    plan({ maxUploadBytes }, uploads) {
      const stats = statSync(path);
      if (stats.size > maxUploadBytes) {
        throw new StockadeError('too_large', `${path} is larger than ${formatBytes(maxUploadBytes)}`, {
          hint: "Compress it, pull the image from a registry, or raise the server's build.maxUpload.",
        });
      }
      const upload = stats.isFile()
        ? uploads.addFile(path, { location: path, stats })
        : uploads.addStream(path, createReadStream(path));
      return planOf({ type: 'archive', upload }, path);
    },
  };
}

/** No image's name begins with a dot or a slash. One could end in .tar, and is then far more likely a mistyped file. */
export function imageRecipe(reference: string, given?: Login): Recipe {
  if (/^[./]|^-$|^[^:]*\.(tar(\.\w+)?|tgz)$/i.test(reference)) return archiveRecipe(reference);
  const login = given ?? savedLogin(reference);
  return { plan: () => planOf({ type: 'image', reference, login }, reference) };
}

export async function toolsRecipe(tools: string[]): Promise<Recipe> {
  const { toolsPlan } = await import('../../dockerfile/tools.ts');
  const plan = toolsPlan(tools);
  return { plan: () => plan };
}
