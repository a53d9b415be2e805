import type { Command } from 'commander';
import type { UninstallOptions } from '../uninstalling.ts';

export function addUninstall(program: Command): void {
  program
    .command('uninstall')
    .description(
      "end your servers and sandboxes, and delete Stockade's data, images and account; it lists them and asks",
    )
    .option('--dry-run', 'only list what would be deleted')
    .option('-y, --yes', 'do not ask')
    .option('--all-users', "also end other users' running servers, which otherwise keep what users share")
    .action(async (options: UninstallOptions) => {
      process.exitCode = await (await import('../uninstalling.ts')).uninstall(options);
    });
}
