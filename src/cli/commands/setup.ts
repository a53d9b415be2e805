import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { hasOwnKernel, TIERS } from '../../core/tiers.ts';
import { isWorkloadTemplate, WORKLOAD_TEMPLATES } from '../../core/workload-templates.ts';
import { say } from '../../setup/progress.ts';

const PARTS = ['base', 'minimal', ...WORKLOAD_TEMPLATES, ...TIERS];

export function addSetup(program: Command): void {
  program
    .command('setup')
    .description('install host packages, build the built-in images, and add the tiers that are named')
    .argument('[part...]', `templates or tiers: ${PARTS.join(', ')}`)
    .option('--refresh', 'renew the images and the installed tiers, or only what is named, with current patches')
    .action(async (given: string[], { refresh = false }: { refresh?: boolean }) => {
      const parts = given.map((part) => part.toLowerCase());
      const unknown = parts.find((part) => !PARTS.includes(part));
      if (unknown !== undefined)
        throw new StockadeError('unsupported', `There is no template or tier "${unknown}"`, {
          hint: `This version has ${PARTS.join(', ')}.`,
        });
      const tiers = TIERS.filter(hasOwnKernel);
      const named = tiers.filter((tier) => parts.includes(tier));
      const renewed = parts.length === 0 ? tiers : named;
      const renewsImages =
        refresh && (parts.length === 0 || parts.some((part) => !named.some((tier) => tier === part)));
      const { asRoot } = await import('../../setup/elevate.ts');
      await asRoot(undefined, {
        refresh: renewsImages,
        workloads: parts.filter(isWorkloadTemplate),
        tiers: { install: named, refresh: refresh ? renewed : [] },
      });
      if (renewsImages) await (await import('../refresh-servers.ts')).refreshServers();
      if (named.includes('microvm')) {
        const problem = (await import('../../core/tier-runtimes.ts')).tierProblem('microvm', {
          emulateMicrovms: false,
        });
        if (problem) say(`the microvm tier is installed, but ${problem.cause}. ${problem.fix}`);
      }
      say('this host is ready');
    });
}
