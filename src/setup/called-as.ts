import { existsSync } from 'node:fs';
import { dirname, isAbsolute, relative } from 'node:path';

/** What starts this program if it is typed in the user's shell. */
export function programName(): string {
  const { STOCKADE_CALLED_AS: called = 'stockade', PATH = '' } = process.env;
  // npm puts its own directories on the PATH of what it runs, and not of the shell.
  const isNpms = (directory: string): boolean => directory.endsWith('/node_modules/.bin');
  if (PATH.split(':').some((directory) => !isNpms(directory) && existsSync(`${directory}/stockade`))) return 'stockade';
  if (!isNpms(dirname(called)) || !isAbsolute(called)) return called;
  return relative('.', dirname(called)) === 'node_modules/.bin' ? 'npx stockade' : called;
}

/** Messages name commands as `stockade …`. This has them name the program as it was called, unless that is by a long path. */
export function withProgramName(message: string): string {
  return message.replace(/(?<=["(]|: +|\b[Rr]un )stockade(?= [a-z])/g, (plain) => {
    const name = programName();
    return /^[\w.][\w./ -]*$/.test(name) ? name : plain;
  });
}
