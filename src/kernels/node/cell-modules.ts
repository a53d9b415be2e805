import { existsSync } from 'node:fs';
import { createRequire, isBuiltin, Module } from 'node:module';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';

type Namespace = Record<string, unknown>;
type Import = (specifier: string, options?: object) => Promise<Namespace>;

/** A file that a cell pretends to be. */
const fileIn = (directory: string): string => join(directory, '[cell].js');

/** The working directory, then those under which `npm install --global` makes its node_modules. */
function anchors(): string[] {
  const { npm_config_prefix, NPM_CONFIG_PREFIX } = process.env;
  const prefixes = [npm_config_prefix, NPM_CONFIG_PREFIX, dirname(dirname(process.execPath)), '/usr/local', '/usr'];
  return [process.cwd(), ...prefixes.flatMap((prefix) => (prefix ? join(prefix, 'lib') : []))].map(fileIn);
}

/** Node remembers a package that it has missed, also once that is installed. So it is asked only for those that exist. */
function anchorOf(specifier: string, code: string): string {
  if (isBuiltin(specifier) || /^([./#]|\w+:)/.test(specifier)) return fileIn(process.cwd());
  const name = specifier.split('/', specifier.startsWith('@') ? 2 : 1).join('/');
  const has = (directory: string): boolean => existsSync(join(directory, name));
  const found = anchors().find((anchor) => createRequire(anchor).resolve.paths(specifier)?.some(has));
  if (found) return found;
  throw Object.assign(new Error(`Cannot find package '${name}'. Install it with: npm install ${name}`), { code });
}

/** Only a module has an `import()` that resolves from where it is, without an experimental flag. */
function importerAt(path: string): Import {
  const module = new Module(path) as Module & { _compile(code: string, path: string): void };
  module._compile('module.exports = (specifier, options) => import(specifier, options)', path);
  return module.exports;
}

const requireFor = (specifier: string): NodeJS.Require => createRequire(anchorOf(specifier, 'MODULE_NOT_FOUND'));

/** What a cell has of both of Node's module systems. Paths start from the working directory of the moment. */
export class CellModules {
  readonly #mayImportTypes: boolean;

  constructor(mayImportTypes: boolean) {
    this.#mayImportTypes = mayImportTypes;
  }

  /** The globals of CommonJS. */
  static commonJs(): object {
    const module = new Module(fileIn(process.cwd()));
    const require = Object.assign((specifier: string) => requireFor(specifier)(specifier), {
      resolve: (specifier: string) => requireFor(specifier).resolve(specifier),
      cache: createRequire(module.id).cache,
      main: module,
    });
    return { require, module, exports: module.exports, __filename: module.id, __dirname: process.cwd() };
  }

  /** Through this, `import(…)` and `import.meta` need only a prefix. */
  readonly import = Object.defineProperty(this.#import.bind(this), 'meta', {
    get() {
      const filename = fileIn(process.cwd());
      return { url: pathToFileURL(filename).href, filename, dirname: process.cwd() };
    },
  });

  /** For an `import` statement. `null` stands for the whole namespace. */
  async bindings(specifier: string, names: (string | null)[], options: object): Promise<unknown[]> {
    const namespace = await this.#import(specifier, options);
    // Node's lexer misses exports of some CommonJS packages.
    const exports = Object(namespace.default);
    return names.map((name) => {
      if (name === null) return namespace;
      if (name in namespace) return namespace[name];
      if (name in exports || this.#mayImportTypes) return exports[name];
      throw new SyntaxError(`The module '${specifier}' has no export named '${name}'`);
    });
  }

  async #import(wanted: string | URL, options?: object): Promise<Namespace> {
    const specifier = String(wanted);
    const anchor = anchorOf(specifier, 'ERR_MODULE_NOT_FOUND');
    const load = importerAt(anchor);
    try {
      return await load(specifier, options);
    } catch (error) {
      // `require` also looks in NODE_PATH and among Debian's packages, and adds extensions.
      const { code } = Object(error);
      if (code !== 'ERR_MODULE_NOT_FOUND' && code !== 'ERR_UNSUPPORTED_DIR_IMPORT') throw error;
      let path: string;
      try {
        path = createRequire(anchor).resolve(specifier);
      } catch {
        throw error;
      }
      return load(pathToFileURL(path).href, options);
    }
  }
}
