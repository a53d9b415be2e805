import type { Command } from 'commander';
import type { ArchivedJson } from '../../api/admin/archive-routes.ts';
import { ADMIN } from '../../client/api-client.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { formatBytes } from '../../core/units.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { print, printJson } from '../output.ts';

export function addBackup(program: Command): void {
  program
    .command('backup')
    .description('write an encrypted copy of a data directory, without its master key, while the server runs')
    .argument('<file>', 'where it goes; - is stdout')
    .action(async (file, options) => (await import('../save-backup.ts')).saveBackup(file, options));
  program
    .command('restore')
    .description('fill a new data directory from a backup; it needs the master key of that time')
    .argument('<file>', 'the backup; - is stdin')
    .option('--master-key-file <file>', 'the key (default: STOCKADE_MASTER_KEY, or the one that the config names)')
    .option('--config <file>', 'the config that the server will have (default: ~/.config/stockade/stockade.yaml)')
    .option('--check', 'only check that the backup is whole and that the key opens it')
    .action(async (file, options) => (await import('../restore-backup.ts')).restoreBackup(file, options));
}

/** Under `stockade snapshots`. */
export function addArchive(snapshots: Command): void {
  snapshots
    .command('archive')
    .description('move a snapshot to cold storage; using it brings it back')
    .argument('<snapshot>', 'its id, name or name:tag')
    .option('--json', 'as JSON')
    .action(async (snapshot: string, options: ServerOptions & { json?: boolean }) => {
      const client = await connect(options);
      const archived = await client.call<ArchivedJson>('POST', `${ADMIN}/cold-snapshots`, { json: { snapshot } });
      const note = archived.memoryDropped ? '. Its memory was not kept: use it with --files-only' : '';
      if (options.json) printJson(archived);
      else print(terminalText(`${snapshot} is in cold storage, where it takes ${formatBytes(archived.bytes)}${note}`));
    });
}
