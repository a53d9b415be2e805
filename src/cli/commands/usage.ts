import { type Command, InvalidArgumentError, Option } from 'commander';
import { ADMIN } from '../../client/api-client.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { parseDurationMs } from '../../core/units.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { print, printList } from '../output.ts';

const GROUPS = ['project', 'session', 'day', 'model'] as const;
const FIGURES = [
  'usd',
  'calls',
  'estimatedCalls',
  'inputTokens',
  'outputTokens',
  'cacheReadTokens',
  'cacheWriteTokens',
  'reasoningTokens',
  'cpuSeconds',
  'runningSeconds',
  'memoryGibSeconds',
] as const;

type Group = (typeof GROUPS)[number];
type Row = Partial<Record<Group, string>> & Record<(typeof FIGURES)[number], number>;

interface UsageOptions extends ServerOptions, Partial<Record<'project' | 'session' | 'since' | 'until', string>> {
  by: string;
  json?: boolean;
  csv?: boolean;
}

/** The server says whether a date exists. */
function parseDay(text: string): string {
  if (/^\d{4}-\d\d-\d\d$/.test(text)) return text;
  const ago = { today: '0d', yesterday: '1d' }[text.toLowerCase()] ?? text;
  if (/^\d{1,4}d$/i.test(ago)) return new Date(Date.now() - (parseDurationMs(ago) ?? 0)).toISOString().slice(0, 10);
  throw new InvalidArgumentError('Usage is kept by the day, in UTC. Expected 2030-01-31, today, yesterday or 7d.');
}

/**
 * A spreadsheet runs a cell that begins like a formula, and reads an id such as 12e5 as a number. Where decimals take a
 * comma it starts a cell at each semicolon, and quotes that open in the middle of a cell do not stop that.
 */
export function csvText(text: string): string {
  const shown = terminalText(text).replace(/;(?=[\s"]*[=+\-@])/g, ";'");
  const guarded = /^\s*[=+\-@']|^[\d.]+(e\d+)?$/i.test(shown) ? `'${shown}` : shown;
  return `"${guarded.replaceAll('"', '""')}"`;
}

function printCsv(rows: Row[], groups: Group[]): void {
  const decimal = (value: number): string => value.toFixed(9).replace(/\.?0+$/, '');
  const lines = rows.map((row) => [
    ...groups.map((group) => csvText(row[group] ?? '')),
    ...FIGURES.map((figure) => (row[figure] < 1e-6 ? decimal(row[figure]) : row[figure])),
  ]);
  print([[...groups, ...FIGURES], ...lines].map((cells) => cells.join(',')).join('\n'));
}

function withTotal(rows: Row[], [first]: Group[]): Row[] {
  if (rows.length < 2) return rows;
  const sums = FIGURES.map((figure) => [figure, rows.reduce((sum, row) => sum + row[figure], 0)]);
  return [...rows, { [first as Group]: '(total)', ...Object.fromEntries(sums) }];
}

function printUsage(rows: Row[], groups: Group[], json: boolean | undefined): void {
  const label = (row: Row, group: Group): string => (row[group] === '' ? '(sandbox time)' : (row[group] ?? ''));
  printList(json ? rows : withTotal(rows, groups), json, 'There is no usage to report.', {
    ...Object.fromEntries(groups.map((group) => [group.toUpperCase(), (row: Row) => label(row, group)])),
    SPEND: ({ usd }) => (usd > 0 && usd < 0.0001 ? '<$0.0001' : `$${usd.toFixed(4)}`),
    CALLS: ({ calls, estimatedCalls }) => (estimatedCalls ? `${calls} (${estimatedCalls} estimated)` : `${calls}`),
    INPUT: (row) => `${row.inputTokens}`,
    CACHED: (row) => `${row.cacheReadTokens}`,
    OUTPUT: (row) => `${row.outputTokens}`,
    CPU: (row) => `${row.cpuSeconds.toFixed(2)}s`,
    RUNNING: (row) => `${row.runningSeconds.toFixed(2)}s`,
    MEMORY: (row) => `${row.memoryGibSeconds.toFixed(2)}GiB·s`,
  });
}

export function addUsage(program: Command): void {
  program
    .command('usage')
    .description("report model spend and tokens, and sandboxes' processor and memory time")
    .option('--by <groups>', `some of ${GROUPS.join(', ')}, with commas between`, 'project,day')
    .option('--project <name>', "only this project's")
    .option('--session <id>', "only this session's, or this sandbox's if it has no session")
    .option('--since <day>', 'from this day in UTC: 2030-01-31, today, yesterday, or 7d for that long ago', parseDay)
    .option('--until <day>', 'to the end of this day', parseDay)
    .option('--json', 'as JSON')
    .addOption(new Option('--csv', 'as CSV').conflicts('json'))
    .action(async (options: UsageOptions) => {
      const { by, project, session, since, until } = options;
      const query = { by, project, session, since, until };
      const rows = await (await connect(options)).call<Row[]>('GET', `${ADMIN}/usage`, { query });
      const groups = GROUPS.filter((group) => rows[0]?.[group] !== undefined || by.toLowerCase().includes(group));
      if (options.csv) printCsv(rows, groups);
      else printUsage(rows, groups, options.json);
    });
}
