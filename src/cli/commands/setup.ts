import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { hasOwnKernel, TIERS } from '../../core/tiers.ts';
import { say } from '../../setup/progress.ts';

const PARTS = ['base', 'minimal', ...TIERS];

export function addSetup(program: Command): void {
  program
    .command('setup')
    .description('install host packages and build the built-in images ahead of time')
    .argument('[part...]', `templates or tiers: ${PARTS.join(', ')}`)
    .option('--refresh', 'build the images anew, with current patches, and replace the warm pools')
    .action(async (parts: string[], { refresh }: { refresh?: boolean }) => {
      const unknown = parts.find((part) => !PARTS.includes(part));
      if (unknown)
        throw new StockadeError('unsupported', `There is no template or tier "${unknown}"`, {
          hint: `This version has ${PARTS.join(', ')}.`,
        });
      const { asRoot } = await import('../../setup/elevate.ts');
      await asRoot(undefined, { refresh, tiers: TIERS.filter(hasOwnKernel).filter((tier) => parts.includes(tier)) });
      if (refresh) await (await import('../refresh-servers.ts')).refreshServers();
      say('this host is ready');
    });
}
