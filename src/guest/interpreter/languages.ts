import { readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { StockadeError, tolerating } from '../../core/errors.ts';
import { MiB } from '../../core/units.ts';
import { BUNDLED_NODE, jupyterLaunch, LAUNCHES } from '../../kernels/protocol.ts';
import { onPath } from '../programs.ts';
import { OUT_OF_REACH } from '../settings.ts';

interface KernelSpec {
  name: string;
  language: string | undefined;
  directory: string;
}

/** In Jupyter's order. A directory of the PATH stands for the environment that it is in, as of conda or venv. */
function dataDirectories({ JUPYTER_PATH = '', JUPYTER_DATA_DIR, HOME, PATH = '' }: Record<string, string>): string[] {
  const prefixes = [...PATH.split(':').map(dirname), '/usr/local', '/usr'];
  const own = JUPYTER_DATA_DIR ?? `${HOME}/.local/share/jupyter`;
  const all = [...JUPYTER_PATH.split(':'), own, ...prefixes.map((prefix) => `${prefix}/share/jupyter`)];
  return [...new Set(all)].filter((path) => path.startsWith('/'));
}

/** Undefined for what is no kernelspec. */
function specIn(parent: string, name: string): KernelSpec | undefined {
  const directory = `${parent}/${name}`;
  try {
    const stats = statSync(`${directory}/kernel.json`);
    if (!stats.isFile() || stats.size > MiB) return undefined;
    const { language } = JSON.parse(readFileSync(`${directory}/kernel.json`, 'utf8'));
    return { name: name.toLowerCase(), language: language?.toLowerCase(), directory };
  } catch {
    return undefined;
  }
}

function installedSpecs(env: Record<string, string>): KernelSpec[] {
  return dataDirectories(env).flatMap((data) => {
    const names = tolerating(OUT_OF_REACH, () => readdirSync(`${data}/kernels`)) ?? [];
    return names.sort().flatMap((name) => specIn(`${data}/kernels`, name) ?? []);
  });
}

/** The command line of a language's kernel. One that is not built in is a Jupyter kernel's name, or its language. */
export function launchOf(wanted: string, env: Record<string, string>): string[] {
  if (Object.hasOwn(LAUNCHES, wanted)) {
    const argv = LAUNCHES[wanted] as string[];
    return argv[0] === 'node' && !onPath('node', env.PATH ?? '', '/') ? [...BUNDLED_NODE, ...argv.slice(1)] : argv;
  }
  const specs = installedSpecs(env);
  const spec = specs.find(({ name }) => name === wanted) ?? specs.find(({ language }) => language === wanted);
  if (spec) return jupyterLaunch(spec.directory);
  const known = new Set([...Object.keys(LAUNCHES), ...specs.map(({ name, language }) => language ?? name)]);
  throw new StockadeError(
    'unsupported',
    `This sandbox has no kernel for "${wanted}", only for ${[...known].join(', ')}`,
    {
      hint: 'Install a Jupyter kernel for it in the template.',
    },
  );
}
