import { type Command, Option } from 'commander';
import { parseSessionId } from '../sessions/session-id.ts';

function aboutWork(command: Command): Command {
  return command
    .argument('[session]', 'its id (default: the newest one of this repository)', parseSessionId)
    .option('--repo <dir>', 'the repository that it was started in (default: this one)')
    .option('--squash', "take the agent's files alone, without its commits");
}

export function addDiff(program: Command): void {
  aboutWork(program.command('diff'))
    .description('show what a coding agent did to the repository that it was given')
    .option('--stat', 'only the names of the files, and how much changed')
    .option('--text', 'show files that look binary, too')
    .addOption(new Option('--patch', 'the exact bytes, for "git apply"').conflicts(['stat', 'text']))
    .action(async (id, options) => (await import('../coding/show-diff.ts')).showDiff(id, options));
  aboutWork(program.command('apply'))
    .description("make a new branch of a coding agent's work, and print its name")
    .option('--branch <name>', 'its name (default: stockade/SESSION)')
    .action(async (id, options) => (await import('../coding/apply-work.ts')).applyWork(id, options));
}
