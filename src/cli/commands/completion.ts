import { Argument, type Command } from 'commander';
import type { Shell } from '../completion/scripts.ts';
import { print } from '../output.ts';

const SHELLS: Shell[] = ['bash', 'zsh', 'fish'];

export function addCompletion(program: Command): void {
  program
    .command('completion')
    .description('print the script that completes commands and options in a shell')
    .addArgument(new Argument('<shell>', 'whose script').choices(SHELLS))
    .action(async (shell: Shell) => print((await import('../completion/scripts.ts')).SCRIPTS[shell]));
  // For those scripts, so that they stay right after an upgrade.
  program
    .command('complete', { hidden: true })
    .argument('[word...]')
    .action(async (words: string[]) => {
      const { candidates } = await import('../completion/candidates.ts');
      for (const { word, description } of candidates(program, words)) print(`${word}\t${description}`);
    });
}
