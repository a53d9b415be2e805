import { type Command, InvalidArgumentError } from 'commander';
import type { ProjectJson } from '../../api/admin/access-routes.ts';
import { ADMIN } from '../../client/api-client.ts';
import { formatBytes } from '../../core/units.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseCount, parseDollars, parseNumber, parseSize } from '../option-values.ts';
import { printList } from '../output.ts';

const NONE = 'none';
type Setting<T> = T | typeof NONE | undefined;

interface SetOptions extends ServerOptions {
  sandboxes: Setting<number>;
  memory: Setting<number>;
  cpus: Setting<number>;
  storage: Setting<number>;
  budget: Setting<number>;
  budgetTokens: Setting<number>;
  budgetPeriod: string | undefined;
  defaultPolicy: Setting<string>;
  minimumTier: Setting<string>;
  json?: boolean;
}

const orNone =
  (parse: (text: string) => number) =>
  (text: string): Setting<number> =>
    text === NONE ? NONE : parse(text);
const orNull = <T>(setting: Setting<T>): T | null | undefined => (setting === NONE ? null : setting);

function parseBudgetPeriod(text: string): string {
  if (/^(day|month|total)$/i.test(text)) return text.toLowerCase();
  throw new InvalidArgumentError('Expected day, month or total.');
}

function describeSpend({ spent, budgetUsd, budgetTokens, budgetPeriod }: ProjectJson): string {
  const usd = `$${Number(spent.usd.toFixed(4))}${budgetUsd === null ? '' : ` of $${budgetUsd}`}`;
  const tokens = budgetTokens === null ? '' : `, ${spent.tokens} of ${budgetTokens} tokens`;
  return `${usd}${tokens} ${{ day: 'today', month: 'this month', total: 'in all' }[budgetPeriod]}`;
}

function printProjects(rows: ProjectJson[], json: boolean | undefined): void {
  const share = (used: number, quota: number | null, format: (value: number) => string = String): string =>
    quota === null ? format(used) : `${format(used)} of ${format(quota)}`;
  printList(rows, json, 'There is no project.', {
    ID: (row) => row.id,
    SANDBOXES: (row) => share(row.inUse.sandboxes, row.maxSandboxes),
    MEMORY: (row) => share(row.inUse.memoryBytes, row.maxMemoryBytes, formatBytes),
    CPUS: (row) => share(row.inUse.cpus, row.maxCpus),
    STORAGE: (row) => share(row.inUse.storageBytes, row.maxStorageBytes, formatBytes),
    SPEND: describeSpend,
    'DEFAULT POLICY': (row) => row.defaultPolicy ?? '',
    'MINIMUM TIER': (row) => row.minimumTier ?? '',
  });
}

export function addProjects(program: Command): void {
  const projects = program.command('projects').description('list projects and set their quotas and budgets');
  projects
    .command('ls', { isDefault: true })
    .alias('list')
    .description('list projects, with what they use')
    .option('--json', 'as JSON')
    .action(async (options: ServerOptions & { json?: boolean }) => {
      printProjects(await (await connect(options)).call('GET', `${ADMIN}/projects`), options.json);
    });
  projects
    .command('set')
    .description(`make or change a project; "${NONE}" takes a setting away`)
    .argument('<name>', "the project's name")
    .option('--sandboxes <count>', 'how many may run at once', orNone(parseCount))
    .option('--memory <size>', 'the most that their memory limits may add up to', orNone(parseSize))
    .option('--cpus <number>', 'the most that their processor limits may add up to', orNone(parseNumber))
    .option(
      '--storage <size>',
      'the most that it may keep in templates, snapshots, paused sandboxes, volumes and caches',
      orNone(parseSize),
    )
    .option('--budget <dollars>', 'the most that its model calls may cost in each period', orNone(parseDollars))
    .option('--budget-tokens <count>', 'the most tokens that they may use in each period', orNone(parseCount))
    .option('--budget-period <period>', 'day or month, in UTC, or total; month until it is set', parseBudgetPeriod)
    .option('--default-policy <name>', 'for callers that name no policy')
    .option('--minimum-tier <tier>', 'the weakest tier that its code may run in; sandboxes below it are frozen')
    .option('--json', 'as JSON')
    .action(async (name: string, options: SetOptions) => {
      const json = {
        maxSandboxes: orNull(options.sandboxes),
        maxMemoryBytes: orNull(options.memory),
        maxCpus: orNull(options.cpus),
        maxStorageBytes: orNull(options.storage),
        budgetUsd: orNull(options.budget),
        budgetTokens: orNull(options.budgetTokens),
        budgetPeriod: options.budgetPeriod,
        defaultPolicy: orNull(options.defaultPolicy),
        minimumTier: orNull(options.minimumTier?.toLowerCase()),
      };
      printProjects(
        [await (await connect(options)).call('PUT', `${ADMIN}/projects/${encodeURIComponent(name)}`, { json })],
        options.json,
      );
    });
}
