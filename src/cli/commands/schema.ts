import type { Command } from 'commander';
import { printJson } from '../output.ts';

export function addSchema(program: Command): void {
  program
    .command('schema')
    .description('print the JSON Schema of the config file, for editors')
    .action(async () =>
      printJson((await import('../../../docs/reference/stockade.schema.json', { with: { type: 'json' } })).default),
    );
}
