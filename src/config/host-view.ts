import { readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { MiB } from '../core/units.ts';

export const MAX_FILE_BYTES = 4 * MiB;

/** Other programs' settings, as whoever loads the config sees them. */
export interface HostView {
  env: NodeJS.ProcessEnv;
  /** Where Node is installed, which is where npm looks for its global settings. */
  nodePrefix: string;
  /** The text of a file, with LF for line breaks. It is empty for one that cannot be read, as it is to those programs. */
  read(path: string | undefined): string;
  /** The paths in a directory, in order. */
  list(dir: string): string[];
}

/** With no BOM, and LF for line breaks. */
export const textOf = (bytes: Buffer): string => new TextDecoder().decode(bytes).replace(/\r\n?/g, '\n');

function orElse<T>(fallback: T, attempt: () => T): T {
  try {
    return attempt();
  } catch {
    return fallback;
  }
}

/** `root` stands for `/`. */
export function hostView(env: NodeJS.ProcessEnv, root = ''): HostView {
  const readText = (path: string): string => {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile() || stats.size > MAX_FILE_BYTES) return '';
    return textOf(readFileSync(path));
  };
  return {
    env,
    nodePrefix: dirname(dirname(process.execPath)),
    // A relative path would lead into the working directory, which must have no say in what sandboxes reach.
    read: (path) => (path?.startsWith('/') ? orElse('', () => readText(root + path)) : ''),
    list: (dir) =>
      orElse([], () => readdirSync(root + dir))
        .sort()
        .map((name) => `${dir}/${name}`),
  };
}

export function hostWithoutFiles(env: NodeJS.ProcessEnv): HostView {
  return { env, nodePrefix: '/usr', read: () => '', list: () => [] };
}

/** A path as settings write it, where `~` is the home directory. */
export function expandHome(path: string | undefined, { env }: HostView): string | undefined {
  return path?.replace(/^~(?=\/)/, () => env.HOME ?? '~');
}

export const words = (text: string | undefined): string[] => text?.match(/\S+/g) ?? [];
