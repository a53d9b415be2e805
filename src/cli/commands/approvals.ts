import type { Command } from 'commander';
import type { ApprovalEvent } from '../../approvals/approvals.ts';
import { approvalsOn } from '../../client/approvals.ts';
import { send } from '../../core/frame-stream.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { formatBytes, KiB } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { ApprovalDesk } from '../approval-desk.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { print, printJson, printList, shortTime } from '../output.ts';
import { SharedTerminal } from '../shared-terminal.ts';

interface Options extends ServerOptions {
  json?: boolean;
  digest?: string;
  note?: string;
}

async function list(options: Options): Promise<void> {
  const rows = await approvalsOn(await connect(options)).list();
  printList(rows, options.json, 'Nothing is waiting for approval.', {
    ID: (row) => row.id,
    PROJECT: (row) => row.project,
    SANDBOX: (row) => row.sandbox,
    EXPIRES: (row) => shortTime(row.expiresAt),
    BODY: (row) => ((row.method ?? row.tool) ? formatBytes(row.bodyBytes) : '-'),
    REQUEST: (row) => row.summary,
  });
}

async function show(id: string, options: Options): Promise<void> {
  const approval = await approvalsOn(await connect(options)).get(id);
  if (options.json) return printJson(approval);
  const { requestRows, terminalColumns } = await import('../request-text.ts');
  let text = '';
  for (const row of requestRows(approval, terminalColumns())) {
    text += `${row}\n`;
    if (text.length < 64 * KiB) continue;
    // The reader may go away, as `head` does.
    if (await send(process.stdout, text).catch(() => true)) return;
    text = '';
  }
  process.stdout.write(text);
}

function lineOf(event: ApprovalEvent): string {
  const { id, sandbox, summary } = event.approval;
  const line = `${id}  ${sandbox}  ${(event.type === 'asked' ? 'waiting' : event.outcome).padEnd(9)}  ${summary}`;
  return event.type === 'asked' ? line : `${line}  ${event.reason}`;
}

async function watch(options: Options): Promise<void> {
  const client = await connect(options);
  const events = await approvalsOn(client).watch();
  const terminal = new SharedTerminal();
  const prompts = !options.json && process.stdin.isTTY && process.stdout.isTTY;
  const desk = new ApprovalDesk(client, terminal, () => terminal.interrupt());
  if (!options.json) say('watching for requests that need approval. Ctrl-C stops');
  try {
    for await (const event of events) {
      if (!prompts) print(terminalText(options.json ? JSON.stringify(event) : lineOf(event)));
      else if (event.type === 'asked') desk.add(event.approval);
      else {
        desk.remove(event.approval.id);
        void terminal.say(lineOf(event));
      }
    }
  } finally {
    await terminal.close();
  }
}

async function answer(verb: 'approve' | 'deny', id: string, options: Options): Promise<void> {
  const json = { digest: options.digest, note: options.note };
  const approval = await approvalsOn(await connect(options))[verb](id, json);
  if (options.json) printJson(approval);
  else say(terminalText(`${verb === 'approve' ? 'approved' : 'denied'} ${approval.summary}`));
}

export function addApprovals(program: Command): void {
  const approvals = program.command('approvals').description('see and answer the requests that wait for a person');
  const forOne = (name: string, description: string): Command =>
    approvals.command(name).description(description).argument('<id>', 'from "approvals ls"');
  approvals.command('ls', { isDefault: true }).alias('list').description('list what is waiting').action(list);
  forOne('show', 'show the whole of a request').action(show);
  approvals.command('watch').description('follow requests as they come; on a terminal, answer them').action(watch);
  forOne('approve', 'have a request sent, once')
    .option('--digest <hex>', 'only if this is its digest')
    .action((id: string, options: Options) => answer('approve', id, options));
  forOne('deny', 'refuse a request')
    .option('--note <text>', 'for the program that made it')
    .action((id: string, options: Options) => answer('deny', id, options));
  for (const command of approvals.commands) command.option('--json', 'as JSON');
}
