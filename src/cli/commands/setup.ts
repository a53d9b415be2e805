import type { Command } from 'commander';
import { StockadeError } from '../../core/errors.ts';
import { hasOwnKernel, TIERS } from '../../core/tiers.ts';
import { isWorkloadTemplate, WORKLOAD_TEMPLATES } from '../../core/workload-templates.ts';
import { say } from '../../setup/progress.ts';

const PARTS = ['base', 'minimal', ...WORKLOAD_TEMPLATES, ...TIERS];

export function addSetup(program: Command): void {
  program
    .command('setup')
    .description('install host packages, build base and minimal, and add the templates and tiers that are named')
    .argument('[part...]', `templates or tiers: ${PARTS.join(', ')}`)
    .option('--refresh', 'renew the built images and the installed tiers, or only what is named, with current patches')
    .action(async (given: string[], { refresh = false }: { refresh?: boolean }) => {
      const parts = given.map((part) => part.toLowerCase());
      const unknown = parts.find((part) => !PARTS.includes(part));
      if (unknown !== undefined)
        throw new StockadeError('unsupported', `There is no template or tier "${unknown}"`, {
          hint: `This version has ${PARTS.join(', ')}.`,
        });
      const tiers = TIERS.filter(hasOwnKernel);
      const named = tiers.filter((tier) => parts.includes(tier));
      const workloads = parts.filter(isWorkloadTemplate);
      const renewed = <T extends string>(all: readonly T[]): T[] =>
        all.filter((part) => refresh && (parts.length === 0 || parts.includes(part)));
      const renewsBase = renewed(['base', 'minimal', 'container']).length > 0;
      const { asRoot } = await import('../../setup/elevate.ts');
      await asRoot(undefined, {
        refresh: renewsBase,
        workloads: { install: workloads, refresh: renewed(WORKLOAD_TEMPLATES) },
        tiers: { install: named, refresh: renewed(tiers) },
      });
      if (renewsBase || renewed(workloads).length > 0) await (await import('../refresh-servers.ts')).refreshServers();
      if (named.includes('microvm')) {
        const problem = (await import('../../core/tier-runtimes.ts')).tierProblem('microvm', {
          emulateMicrovms: false,
        });
        if (problem) say(`the microvm tier is installed, but ${problem.cause}. ${problem.fix}`);
      }
      say('this host is ready');
    });
}
