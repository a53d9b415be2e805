import { Command, Option } from 'commander';
import { expect, test } from 'vitest';
import { candidates } from './candidates.ts';

const program = new Command().enablePositionalOptions().helpCommand(false).helpOption(false);
program
  .command('run')
  .argument('[command...]')
  .option('-t, --tty')
  .option('--name <name>')
  .addOption(new Option('--tier <tier>').choices(['container', 'gvisor']))
  .passThroughOptions();
program.command('keys').command('list').alias('ls').option('--json');
program.command('locate', { hidden: true });

test.each([
  ['', 'run keys'],
  ['keys ', 'list help'],
  ['keys ls -', '--json'],
  ['run --t', '--tty --tier'],
  ['run --tier ', 'container gvisor'],
  ['run -t --name keys --n', '--name'],
  ['run --name -', ''],
  ['run -- -', ''],
  ['run python -', ''],
  ['unknown ', ''],
])('"%s" offers "%s"', (line, words) => {
  expect(candidates(program, line.split(' ')).map(({ word }) => word)).toEqual(words.match(/\S+/g) ?? []);
});
