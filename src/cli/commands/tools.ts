import type { Command } from 'commander';
import type { ToolReport, ToolRow } from '../../broker/tools/review.ts';
import { ADMIN } from '../../client/api-client.ts';
import { shellQuoted } from '../../core/shell-words.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { say } from '../../setup/progress.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { print, printJson, printList } from '../output.ts';

interface Options extends ServerOptions {
  json?: boolean;
  digest?: string;
}

const pathOf = (id: string): string => `${ADMIN}/tools/${encodeURIComponent(id)}`;

async function list(options: Options): Promise<void> {
  const rows = await (await connect(options)).call<ToolRow[]>('GET', `${ADMIN}/tools`);
  printList(rows, options.json, 'There are no tools. Register servers under "tools" in the config.', {
    TOOL: (row) => row.id,
    STATE: (row) => row.state,
    POLICIES: (row) => row.policies.join(',') || '-',
    PROBLEM: (row) => row.problem ?? '-',
  });
}

async function show(id: string, options: Options): Promise<void> {
  const report = await (await connect(options)).call<ToolReport>('GET', pathOf(id));
  if (options.json) return printJson(report);
  const [{ toolRows }, { terminalColumns }] = await Promise.all([
    import('../tool-text.ts'),
    import('../request-text.ts'),
  ]);
  const waiting = report.tools.filter(({ state }) => state === 'changed' || state === 'new');
  for (const tool of report.digest ? waiting : report.tools)
    print([...toolRows(tool, terminalColumns()), ''].join('\n'));
  // A tool's name is its server's choice, and this line is pasted into a shell.
  const word = /^[\w.-]+$/.test(id) ? id : shellQuoted(id);
  if (report.digest) print(terminalText(`To accept this: stockade tools accept ${word} --digest ${report.digest}`));
}

async function accept(id: string, options: Options): Promise<void> {
  const json = { digest: options.digest };
  const reply = await (await connect(options)).call<{ accepted: string[] }>('POST', `${pathOf(id)}/accept`, { json });
  if (options.json) printJson(reply);
  else say(terminalText(`accepted ${reply.accepted.join(', ')}`));
}

export function addTools(program: Command): void {
  const tools = program.command('tools').description("see agents' tools, and accept those that have changed");
  const forOne = (name: string, description: string): Command =>
    tools.command(name).description(description).argument('<id>', 'a tool as server.tool, or a server');
  tools.command('ls', { isDefault: true }).alias('list').description('list what the servers offer now').action(list);
  forOne('show', 'show descriptions and schemas, and how they differ from what is pinned').action(show);
  forOne('accept', 'pin what "tools show" showed, and give it to agents')
    .requiredOption('--digest <hex>', 'from "tools show"')
    .action(accept);
  for (const command of tools.commands) command.option('--json', 'as JSON');
}
