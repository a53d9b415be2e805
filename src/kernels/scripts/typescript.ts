// `node --import` this runs TypeScript files, without checking their types. Node loads it again for the hooks' thread.
import { existsSync, readFileSync } from 'node:fs';
import { createRequire, type LoadHook, type ResolveHook, register } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { isMainThread } from 'node:worker_threads';
import { type Transform, transform } from 'sucrase';

const TYPESCRIPT = /\.[cm]?ts$/i;

function compile(path: string, more: Transform[]): string {
  const source = readFileSync(path, 'utf8').replace(/^\uFEFF/, '');
  try {
    return transform(source, { transforms: ['typescript', ...more], disableESTransforms: true, filePath: path }).code;
  } catch (error) {
    // Its stack is all of the compiler's.
    const { message } = error as Error;
    throw Object.assign(new SyntaxError(message), { stack: `SyntaxError: ${message}` });
  }
}

/** A `.ts` file is a module, unless it uses what only CommonJS has. */
function isCommonJs(path: string): boolean {
  if (/\.[cm]ts$/i.test(path)) return /\.cts$/i.test(path);
  const source = readFileSync(path, 'utf8');
  return (
    /\brequire(\(|\.main)|\bmodule\.exports\b|\b__(dir|file)name\b/.test(source) && !/\bimport\.meta\b/.test(source)
  );
}

/** TypeScript lets an import leave out a file's ending, or give the one that it would have once compiled. */
export const resolve: ResolveHook = (specifier, context, next) => {
  const { parentURL = '' } = context;
  if (!TYPESCRIPT.test(parentURL) || !specifier.startsWith('.')) return next(specifier, context);
  const candidates = [specifier.replace(/(?<=\.[cm]?)js$/, 'ts'), `${specifier}.ts`, `${specifier}/index.ts`];
  const found = candidates.find((each) => TYPESCRIPT.test(each) && existsSync(new URL(each, parentURL)));
  return next(found ?? specifier, context);
};

export const load: LoadHook = (url, context, next) => {
  if (!url.startsWith('file:') || !TYPESCRIPT.test(url)) return next(url, context);
  const path = fileURLToPath(url);
  if (isCommonJs(path)) return { format: 'commonjs', shortCircuit: true };
  return { format: 'module', source: compile(path, []), shortCircuit: true };
};

if (isMainThread) {
  for (const ending of ['.ts', '.cts']) {
    createRequire(import.meta.filename).extensions[ending] = (module, path) =>
      (module as unknown as { _compile(code: string, path: string): void })._compile(compile(path, ['imports']), path);
  }
  register(pathToFileURL(import.meta.filename));
}
