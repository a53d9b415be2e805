import { type Command, InvalidArgumentError } from 'commander';
import { ADMIN, connectionLost } from '../../client/api-client.ts';
import { Audit, type AuditEntry, type AuditFilter } from '../../client/audit.ts';
import { errnoOf, StockadeError } from '../../core/errors.ts';
import { send } from '../../core/frame-stream.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { parseDurationMs } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parseCount } from '../option-values.ts';
import { print, printList, shortTime } from '../output.ts';
import { addAuditVerify } from './audit-verify.ts';

type ListOptions = ServerOptions & AuditFilter & { limit?: number; follow?: boolean; json?: boolean };

const DEFAULT_LIMIT = 1000;
const DEFAULT_LIMIT_WHEN_FOLLOWING = 10;

const COLUMNS: Record<string, (entry: AuditEntry) => string> = {
  ID: (entry) => String(entry.id),
  TIME: (entry) => shortTime(entry.at),
  TYPE: (entry) => entry.type,
  SANDBOX: (entry) => entry.sandbox ?? '-',
  ACTOR: (entry) => entry.actor ?? '-',
  WHAT: (entry) => entry.message,
};

/** A stream has no widest row to line up with. */
const FOLLOW_WIDTHS = [6, 20, 16, 20, 13];

/** A time with no zone is UTC, as all that is printed is. */
function parseMoment(text: string): string {
  const [, day, time = '00:00', zone = 'Z'] =
    /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[+-]\d\d:\d\d)?)?$/i.exec(text.trim()) ?? [];
  const moment = new Date(day ? `${day}T${time}${zone}` : Date.now() - (parseDurationMs(text) ?? Number.NaN));
  // `Date` takes 30 February for a day in March.
  const isDay = !day || new Date(day).getUTCDate() === Number(day.slice(8));
  if (moment.getUTCFullYear() >= 0 && isDay) return moment.toISOString();
  throw new InvalidArgumentError('Expected how long ago, such as 2h or 7d, or a time such as 2030-01-31T09:00.');
}

function withFilter(command: Command): Command {
  return command
    .option('--project <name>', "only this project's")
    .option('--sandbox <id>', "only this sandbox's")
    .option('--type <type>', 'only this type, such as network.deny, or this kind, such as file')
    .option('--actor <id>', "only this key's")
    .option('--text <text>', 'only those with this in their message or details')
    .option('--since <when>', 'from this long ago, such as 2h, or from this time in UTC', parseMoment)
    .option('--until <when>', 'up to then', parseMoment);
}

function filterOf({ project, sandbox, type, actor, text, since, until }: AuditFilter): AuditFilter {
  return { project, sandbox, type, actor, text, since, until };
}

async function follow(audit: Audit, filter: AuditFilter, { limit, json }: ListOptions): Promise<void> {
  let after = await audit.newestId();
  const show = (entry: AuditEntry): Promise<unknown> => {
    const cells = Object.values(COLUMNS).map((cell, index) => cell(entry).padEnd(FOLLOW_WIDTHS[index] ?? 0));
    after = Math.max(after, entry.id);
    return send(process.stdout, `${terminalText(json ? JSON.stringify(entry) : cells.join('  '))}\n`);
  };
  const count = limit ?? (filter.since ? DEFAULT_LIMIT : DEFAULT_LIMIT_WHEN_FOLLOWING);
  for (const entry of await audit.latest(filter, count)) await show(entry);
  for await (const entry of audit.entries(filter, { after, follow: true })) await show(entry);
}

/** A reader that goes away, as `head` does, is no failure. A full disk is. */
async function printing(work: () => Promise<void>): Promise<void> {
  let failure: Error | undefined;
  process.stdout.on('error', (error) => (failure ??= error));
  const outcome = work();
  await Promise.allSettled([outcome]);
  await new Promise((flushed) => process.stdout.write('', () => setImmediate(flushed)));
  if (!failure) return outcome;
  if (errnoOf(failure) !== 'EPIPE')
    throw new StockadeError('unavailable', `Cannot write the output: ${failure.message}`);
}

async function list(options: ListOptions): Promise<void> {
  const audit = new Audit(await connect(options));
  if (options.follow) return printing(() => follow(audit, filterOf(options), options));
  const entries = await audit.latest(filterOf(options), options.limit ?? DEFAULT_LIMIT + 1);
  if (options.limit === undefined && entries.length > DEFAULT_LIMIT) {
    entries.shift();
    say(`these are the last ${DEFAULT_LIMIT} entries. For more, give --limit`);
  }
  printList(entries, options.json, 'No entry matches.', COLUMNS);
}

async function exportLog(options: ServerOptions & AuditFilter): Promise<void> {
  const response = await (await connect(options)).open('GET', `${ADMIN}/audit/export`, { query: filterOf(options) });
  await printing(async () => {
    try {
      for await (const text of response.setEncoding('utf8'))
        await send(process.stdout, process.stdout.isTTY ? text.split('\n').map(terminalText).join('\n') : text);
    } catch {
      throw connectionLost();
    }
  });
}

export function addAudit(program: Command): void {
  const audit = program.command('audit').description('read, export and verify the audit log');
  withFilter(audit.command('ls', { isDefault: true }))
    .alias('list')
    .description('show the latest entries')
    .option(
      '-n, --limit <count>',
      `how many (default: ${DEFAULT_LIMIT}, or ${DEFAULT_LIMIT_WHEN_FOLLOWING} with -f)`,
      parseCount,
    )
    .option('-f, --follow', 'go on showing new ones')
    .option('--json', 'as JSON, with all details; with -f, one object a line')
    .action(list);
  withFilter(audit.command('export'))
    .description('print the log as signed JSON Lines, which the public key alone verifies')
    .action(exportLog);
  addAuditVerify(audit);
  audit
    .command('key')
    .description('print the public key that verifies exports')
    .action(async (options: ServerOptions) => {
      const { key } = await (await connect(options)).call<{ key: string }>('GET', `${ADMIN}/audit/key`);
      print(`-----BEGIN PUBLIC KEY-----\n${terminalText(key)}\n-----END PUBLIC KEY-----`);
    });
}
