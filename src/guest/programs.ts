import { statSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { type ErrorCode, errnoOf, StockadeError, tolerating } from '../core/errors.ts';
import { type Account, resolvePath } from './accounts.ts';
import type { Program } from './spawn.ffi.ts';

/** Each stands in for those before it. */
const SHELLS = ['/bin/bash', '/bin/sh'];

const TOO_LONG: [ErrorCode, string] = [
  'invalid_argument',
  'Linux allows 128KiB in one argument or variable, and 2MiB in all. Put the text in a file',
];

const SPAWN_FAILURES: Record<string, [ErrorCode, string]> = {
  ENOENT: ['command_not_found', 'it, or its interpreter, does not exist in the sandbox'],
  EACCES: ['not_executable', 'permission denied'],
  EPERM: ['not_executable', 'its file asks for a capability that a sandbox lacks. Remove that with setcap -r'],
  ENOEXEC: ['not_executable', 'it is neither a program nor a script that starts with #!'],
  E2BIG: TOO_LONG,
  // gVisor's word for it.
  ENAMETOOLONG: TOO_LONG,
  EAGAIN: ['exhausted', "the sandbox's process limit was reached. Kill a command first"],
  ENOMEM: ['exhausted', "the sandbox's memory limit was reached. Kill a command first"],
  ENOSPC: ['exhausted', 'the sandbox has 64 terminals open, which is the limit'],
};

export function isType(path: string, test: 'isFile' | 'isDirectory'): boolean {
  return tolerating(['ENOTDIR', 'EACCES', 'ELOOP'], () => statSync(path, { throwIfNoEntry: false })?.[test]()) ?? false;
}

/** An account such as `nobody` has a home that does not exist. */
export function workingDirectory(account: Account, wanted: string | undefined): string {
  const cwd = resolvePath(account, wanted ?? '');
  if (isType(cwd, 'isDirectory')) return cwd;
  if (!wanted) return '/';
  throw new StockadeError('invalid_argument', `cwd '${cwd}' does not exist`);
}

export function onPath(name: string, path: string, cwd: string): string | undefined {
  const found = path.split(':').find((dir) => isType(resolve(cwd, dir, name), 'isFile'));
  return found === undefined ? undefined : resolve(cwd, found, name);
}

export function findProgram(name: string, path: string, cwd: string): string {
  const found = name.includes('/') ? name : onPath(name, path, cwd);
  if (found === undefined) throw new StockadeError('command_not_found', `${name}: command not found in the sandbox`);
  return found;
}

/** E2B's clients name /bin/bash for every command, whatever the image has. */
export function findShell(wanted: string, path: string, cwd: string): string {
  if (!SHELLS.includes(wanted)) return wanted;
  for (const shell of SHELLS.slice(SHELLS.indexOf(wanted))) {
    const found = isType(shell, 'isFile') ? shell : onPath(basename(shell), path, cwd);
    if (found) return found;
  }
  throw new StockadeError('command_not_found', 'The image has no shell: there is no /bin/sh, and no sh on its PATH', {
    hint: 'Add one, such as busybox, or run a program directly.',
  });
}

export async function spawnFailure(error: unknown, { file, argv, cwd }: Program): Promise<unknown> {
  const errno = errnoOf(error) ?? '';
  const failure = SPAWN_FAILURES[errno];
  if (!failure) return error;
  const path = resolve(cwd, file);
  const isPuzzling = ['ENOENT', 'ENOEXEC'].includes(errno) && isType(path, 'isFile');
  const why = isPuzzling ? (await import('./images/image-calls.ts')).whyUnstartable(path) : undefined;
  return new StockadeError(failure[0], `Cannot start ${argv[0]}: ${why ?? failure[1]}`);
}
