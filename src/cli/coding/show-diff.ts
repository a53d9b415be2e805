import { once } from 'node:events';
import { styleText } from 'node:util';
import { StockadeError } from '../../core/errors.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { say } from '../../setup/progress.ts';
import { findSession, type WorkOptions, withWork } from './fetch-work.ts';
import type { Work } from './quarantine.ts';

export interface DiffOptions extends WorkOptions {
  stat?: boolean;
  text?: boolean;
  patch?: boolean;
}

const COLOURS = [
  [/^(diff --git |\+\+\+ |--- )/, 'bold'],
  [/^@@/, 'cyan'],
  [/^\+/, 'green'],
  [/^-/, 'red'],
] as const;
/** A replacement keeps all its matches in memory. */
const PIECE = /[^\t\n]{1,65536}/gu;

function coloured(line: string): string {
  const colour = COLOURS.find(([shape]) => shape.test(line))?.[1];
  return colour ? styleText(colour, line) : line;
}

/** Also in a pipe, which may well end at a terminal. */
function safe(bytes: Buffer): string {
  const text = bytes.toString().replace(PIECE, terminalText);
  return process.stdout.isTTY && process.stdout.hasColors() ? text.replace(/^.+$/gm, coloured) : text;
}

async function write(output: string | Buffer): Promise<void> {
  if (!process.stdout.write(output)) await once(process.stdout, 'drain').catch(() => {});
}

/** Its commits, one to a line. */
async function commitList({ git, commits }: Work): Promise<string> {
  if (commits.length === 0) return '';
  const format = '--format=%h %<(100,trunc)%s';
  const listed = await git.text(['log', '--no-walk=unsorted', '--stdin', format], {
    input: [`${commits.join('\n')}\n`],
  });
  return listed
    .split('\n')
    .map((line) => `  ${terminalText(line.trimEnd())}\n`)
    .join('');
}

export async function showDiff(id: string | undefined, options: DiffOptions): Promise<void> {
  const { stat, text, patch } = options;
  if (patch && process.stdout.isTTY) {
    throw new StockadeError(
      'invalid_argument',
      "--patch gives the agent's bytes as they are, which is not safe on a terminal",
      {
        hint: 'Send it to a file, or to "git apply".',
      },
    );
  }
  await withWork(await findSession(id, options), options, async (work) => {
    const { git, start, tree, commits } = work;
    const form = stat
      ? ['--stat=100', '--summary']
      : ['-p', ...(patch ? ['--binary'] : []), ...(text ? ['--text'] : [])];
    const output = await git.bytes(
      ['diff-tree', '-r', '-M', '--no-ext-diff', '--no-textconv', ...form, start.tree, tree],
      {
        failure: { code: 'too_large', message: 'The changes cannot be shown', hint: 'Try --stat.' },
      },
    );
    if (commits.length > 0 && !patch) await write(`Commits:\n${await commitList(work)}\n`);
    if (output.length === 0) say('the agent has left the files as it got them');
    else await write(patch ? output : safe(output));
  });
}
