import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { say } from '../../setup/progress.ts';

const PARTS = ['base', 'container'];

export function addSetup(program: Command): void {
  program
    .command('setup')
    .description('install host packages and build the base image ahead of time')
    .argument('[part...]', `templates or tiers: ${PARTS.join(', ')}`)
    .action(async (parts: string[]) => {
      const unknown = parts.find((part) => !PARTS.includes(part));
      if (unknown)
        throw new StockadeError('unsupported', `There is no template or tier "${unknown}"`, {
          hint: `This version has ${PARTS.join(' and ')}.`,
        });
      const { asRoot } = await import('../../setup/elevate.ts');
      await asRoot();
      say('this host is ready');
    });
}
