import type { Command } from 'commander';
import type { PruneBody, PrunedJson, UsageJson } from '../../api/admin/storage-routes.ts';
import { ADMIN } from '../../client/api-client.ts';
import { ERROR_TABLE } from '../../core/errors.ts';
import type { MetadataFilter } from '../../core/metadata-filter.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { formatBytes } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { metadataOption } from '../metadata-option.ts';
import { collect, parsePeriod } from '../option-values.ts';
import { print, printJson, printList, shortTime } from '../output.ts';

type Row = PrunedJson['items'][number];
type Target = NonNullable<PruneBody['targets']>[number];

interface CommonOptions extends ServerOptions {
  project?: string;
  json?: boolean;
}

interface PruneOptions extends CommonOptions, Partial<Record<Target, boolean>> {
  allProjects?: boolean;
  sandbox?: string[];
  metadata?: MetadataFilter;
  olderThan?: number;
  dryRun?: boolean;
}

/** Each with the command that reclaims it. */
const KINDS: Record<UsageJson['id'], [label: string, command?: string]> = {
  templates: ['Templates', 'prune'],
  snapshots: ['Snapshots', 'prune --snapshots'],
  paused: ['Paused sandboxes', 'prune --paused'],
  running: ['Running sandboxes'],
  sessions: ['Sessions', 'prune --sessions'],
  deployments: ['Deployments'],
  volumes: ['Volumes'],
  history: ['History', 'prune --history'],
  objects: ['Objects', 'prune --objects'],
  cache: ['Build cache', 'prune'],
  cold: ['Cold storage', 'prune --snapshots'],
  'built-in': ['Built-in images'],
  logs: ['Audit log'],
  orphans: ['Orphans', 'prune'],
  foreign: ['Foreign files', 'prune --foreign'],
};

const TARGETS: Record<Target, string> = {
  unused: 'caches, unnamed templates and orphans (the default, if no other is given)',
  snapshots: 'snapshots that no sandbox or pool uses',
  paused: 'paused sandboxes',
  sessions: 'the files and logs of ended sessions',
  history: 'the history of sessions that have no sandbox; needs an admin key',
  objects: 'the objects of sessions that have no sandbox',
  logs: 'erase the logs of ended sandboxes; needs an admin key',
  foreign: 'files that another database left at this data directory; needs an operator',
};

const timeOf = (iso: string | undefined): string => (iso ? shortTime(iso) : '-');

const COLUMNS: Record<string, (row: Row) => string> = {
  KIND: (row) => row.kind,
  ID: (row) => row.id,
  NAME: (row) => row.name ?? '-',
  PROJECT: (row) => row.project ?? '-',
  SIZE: (row) => formatBytes(row.bytes),
  'LAST USED': (row) => timeOf(row.usedAt),
};

async function df(options: CommonOptions & { verbose?: boolean }): Promise<void> {
  const query = { project: options.project, items: String(options.verbose ?? false) };
  const kinds = await (await connect(options)).call<UsageJson[]>('GET', `${ADMIN}/storage`, { query });
  if (options.json) return printJson(kinds);
  const shown = kinds.filter(({ id, count }) => count > 0 || (id !== 'orphans' && id !== 'foreign'));
  printList(shown, false, '', {
    KIND: ({ id }) => KINDS[id][0],
    COUNT: ({ count }) => String(count),
    SIZE: ({ bytes }) => formatBytes(bytes),
    RECLAIMABLE: ({ reclaimableBytes }) => formatBytes(reclaimableBytes),
    WITH: ({ id, reclaimableBytes }) => (reclaimableBytes > 0 && KINDS[id][1]) || '',
  });
  if (!options.verbose) return;
  print('');
  const items = kinds.flatMap((kind) => kind.items ?? []);
  printList(items, false, 'Nothing is stored.', {
    ...COLUMNS,
    EXPIRES: (row) => timeOf(row.expiresAt),
    PRUNABLE: (row) => (row.prunable ? 'yes' : 'no'),
  });
}

function summary({ dryRun, freedBytes, freedColdBytes, erasedEntries, items }: PrunedJson): string {
  const logs = items.filter(({ kind }) => kind === 'logs').length;
  const cold = freedColdBytes > 0 ? `, and ${formatBytes(freedColdBytes)} of cold storage` : '';
  return [
    ...(items.length > logs ? [`${dryRun ? 'Would free' : 'Freed'} ${formatBytes(freedBytes)}${cold}.`] : []),
    ...(logs > 0
      ? [`${dryRun ? 'Would erase' : 'Erased'} ${erasedEntries} entries, of ${logs} ${logs === 1 ? 'log' : 'logs'}.`]
      : []),
  ].join(' ');
}

async function prune(options: PruneOptions): Promise<void> {
  const { project, allProjects, sandbox: sandboxes, metadata, olderThan: olderThanMs, dryRun } = options;
  const named = (Object.keys(TARGETS) as Target[]).filter((target) => options[target]);
  const targets = named.length > 0 ? named : undefined;
  const json: PruneBody = { targets, project, allProjects, sandboxes, metadata, olderThanMs, dryRun };
  const result = await (await connect(options)).call<PrunedJson>('POST', `${ADMIN}/storage/prune`, { json });
  if (options.json) printJson(result);
  else {
    printList(result.items, false, 'Nothing to prune.', COLUMNS);
    if (result.items.length > 0) print(summary(result));
  }
  for (const { id, problem } of result.failed) say(terminalText(`${id} was not deleted: ${problem}`));
  if (result.failed.length > 0) process.exitCode = ERROR_TABLE.internal.exit;
}

export function addStorage(program: Command): void {
  program
    .command('df')
    .description('show what is stored, and how much a prune would free')
    .option('-v, --verbose', 'list each item')
    .option('--project <name>', "only this project's")
    .option('--json', 'as JSON')
    .action(df);
  const command = program.command('prune').description('delete what nothing uses, or the kinds that you name');
  for (const [target, description] of Object.entries(TARGETS)) command.option(`--${target}`, description);
  command
    .addOption(metadataOption())
    .option('--sandbox <id>', "only this sandbox's; repeat it for more", collect)
    .option(
      '--older-than <duration>',
      'only what was last used, paused or ended this long ago, such as 7d',
      parsePeriod,
    )
    .option('--project <name>', "for an operator: only this project's")
    .option('--all-projects', "for an operator: every project's snapshots, paused sandboxes and logs, not just its own")
    .option('--dry-run', 'only say what would go')
    .option('--json', 'as JSON')
    .action(prune);
}
