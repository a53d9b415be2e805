import { type Command, Option } from 'commander';
import type { ExchangeJson, Summary } from '../../broker/history/views.ts';
import { ADMIN } from '../../client/api-client.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { report } from '../failure.ts';
import { connect } from '../find-server.ts';
import { parseCount } from '../option-values.ts';
import { print, printJson, printList, shortTime } from '../output.ts';
import { printContent, printShelves, type ShelfOptions, withProject } from '../shelves.ts';
import { transcript } from '../transcript.ts';

const PAGE = 1000;

const pathOf = (session: string): string => `${ADMIN}/history/${encodeURIComponent(session)}`;

async function list(session: string | undefined, options: ShelfOptions): Promise<void> {
  if (session === undefined) return printShelves('history', 'EXCHANGES', options);
  const client = await connect(options);
  const rows: Summary[] = [];
  for (let after = 0; rows.length === after; after += PAGE) {
    const query = { after, limit: PAGE, project: options.project };
    rows.push(...(await client.call<Summary[]>('GET', `${pathOf(session)}/exchanges`, { query })));
  }
  printList(rows, options.json, 'There is no exchange.', {
    EXCHANGE: (row) => String(row.id),
    STARTED: (row) => shortTime(row.startedAt),
    CONVERSATION: (row) => row.conversation,
    MODEL: (row) => row.model,
    OUTCOME: (row) => (row.outcome === 'failed' && row.status ? `failed (${row.status})` : row.outcome),
  });
}

async function show(session: string, options: ShelfOptions & { exchange?: number; conversation?: string }) {
  const { exchange: number, conversation: name, project } = options;
  const path = `${pathOf(session)}/${number === undefined ? 'conversation' : 'exchange'}`;
  const found = await (await connect(options)).call<ExchangeJson>('GET', path, { query: { number, name, project } });
  if (options.json) return printJson(found);
  const { id, conversation, model, outcome, error } = found;
  print(terminalText(`Exchange ${id} of "${conversation}", with ${model}: ${outcome}${error ? ` (${error})` : ''}`));
  print(`\n${transcript(found.request, found.reply)}`);
}

async function exportAll(session: string, options: ShelfOptions): Promise<void> {
  const query = { project: options.project };
  await printContent(await (await connect(options)).open('GET', `${pathOf(session)}/export`, { query }));
}

async function remove(sessions: string[], options: ShelfOptions): Promise<void> {
  const client = await connect(options);
  for (const session of sessions) {
    try {
      await client.call('DELETE', pathOf(session), { query: { project: options.project } });
      print(session);
    } catch (error) {
      process.exitCode = report(error);
    }
  }
}

export function addHistory(program: Command): void {
  const history = program.command('history').description('read, export and erase what sessions said to models');
  withProject(history.command('ls', { isDefault: true }))
    .alias('list')
    .description("list the sessions that have history, or one session's exchanges")
    .argument('[session]')
    .option('--json', 'as JSON')
    .action(list);
  withProject(history.command('show'))
    .description("print a session's latest conversation")
    .argument('<session>')
    .option('--conversation <name>', 'this conversation instead')
    .addOption(
      new Option('--exchange <number>', 'one request and its reply instead')
        .argParser(parseCount)
        .conflicts('conversation'),
    )
    .option('--json', 'as JSON')
    .action(show);
  withProject(history.command('export'))
    .description("print all of a session's exchanges, as JSON lines")
    .argument('<session>')
    .action(exportAll);
  withProject(history.command('rm'))
    .description('erase the history of sessions; needs an admin key')
    .argument('<session...>')
    .action(remove);
}
