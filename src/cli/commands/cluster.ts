import type { Command } from 'commander';

export function addCluster(program: Command): void {
  program
    .command('cluster')
    .description('move to a cluster')
    .command('import')
    .description("copy a machine's data into the fresh cluster in STOCKADE_API_URL; the machine keeps its own")
    .argument('[backup]', 'a file of "stockade backup", in place of the data directory; - is stdin')
    .option(
      '--master-key-file <file>',
      "the machine's key (default: the data directory's, or the one that its config names)",
    )
    .action(async (file, options) => (await import('../import-cluster.ts')).importCluster(file, options));
}
