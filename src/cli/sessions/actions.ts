import { Sessions } from '../../client/sessions.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Session } from '../../core/session-shapes.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { KiB } from '../../core/units.ts';
import { say } from '../../setup/progress.ts';
import { copyOut } from '../copying.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { print, printJson, printList, shortTime } from '../output.ts';
import { type CommandOptions, LOGIN_SHELL, RemoteCommand } from '../remote-command.ts';
import { SharedTerminal } from '../shared-terminal.ts';
import { Attachment } from './attachment.ts';
import { budgetOf, printDetached, type StartOptions } from './run-agent.ts';
import { parseSessionId } from './session-id.ts';

type Options = ServerOptions & { json?: boolean };

/** How much of what came before `attach` shows. */
const RECENT_BYTES = 16 * KiB;

const sessionsAt = async (options: ServerOptions): Promise<Sessions> => new Sessions(await connect(options));

function stateOf({ state, ending }: Session): string {
  if (!ending) return state;
  return ending.reason === 'exited' ? `exited (${ending.exitCode})` : `ended (${ending.reason})`;
}

export async function ls(options: Options): Promise<void> {
  printList(
    await (await sessionsAt(options)).list(),
    options.json,
    'There is no session. Try: stockade agent run --help',
    {
      ID: (row) => row.id,
      STATE: stateOf,
      SANDBOX: (row) => row.sandbox ?? '-',
      POLICY: (row) => row.policy,
      RESTARTS: (row) => `${row.restarts}/${row.maxRestarts}`,
      SPENT: ({ spent, budget }) => `$${spent.usd.toFixed(2)}${budget?.usd === undefined ? '' : ` of $${budget.usd}`}`,
      CREATED: (row) => shortTime(row.createdAt),
      COMMAND: (row) => row.command.join(' ').replace(/(?<=^.{49}).{2,}/su, '…'),
    },
  );
}

export async function attach(id: string, options: Options): Promise<void> {
  const client = await connect(options);
  const session = await new Sessions(client).get(id);
  process.exitCode = (await new Attachment(client, session, 'open').run(-RECENT_BYTES)).status;
}

export async function logs(id: string, options: Options & { follow?: boolean }): Promise<void> {
  const terminal = new SharedTerminal();
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  for await (const item of (await sessionsAt(options)).output(id, options)) {
    if (item.type === 'notice') {
      const { type, message } = item.notice;
      if (options.json) printJsonLine({ type, message });
      else await terminal.say(message);
    } else if ('bytes' in item) {
      const { type, bytes } = item;
      if (options.json) printJsonLine({ type, text: decoders[type].decode(bytes, { stream: true }) });
      else if (!(await terminal.show(process[type], bytes))) return;
    }
  }
}

function printJsonLine(value: object): void {
  print(terminalText(JSON.stringify(value)));
}

/** One that fails does not hold up the rest. */
async function forEach<T>(ids: string[], task: (id: string) => Promise<T>): Promise<T[]> {
  const results = await Promise.allSettled(ids.map(async (id) => task(parseSessionId(id))));
  for (const result of results) if (result.status === 'rejected') process.exitCode = report(result.reason);
  return results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
}

export async function stop(ids: string[], options: Options): Promise<void> {
  const sessions = await sessionsAt(options);
  const stopped = await forEach(ids, (id) => sessions.stop(id));
  if (options.json) printJson(stopped);
}

export async function rm(ids: string[], options: Options & { force?: boolean }): Promise<void> {
  const sessions = await sessionsAt(options);
  const removed = await forEach(ids, async (id) => {
    if (options.force) await sessions.stop(id);
    return { id, ...(await sessions.remove(id)) };
  });
  if (options.json) printJson(removed);
  else if (removed.some(({ historyKept }) => historyKept))
    say('history is kept, since only an admin key may delete it');
}

export async function resume(id: string, command: string[], options: Options & StartOptions): Promise<void> {
  const client = await connect(options);
  const sessions = new Sessions(client);
  const { logEnd } = await sessions.get(id);
  const session = await sessions.resume(id, {
    command: command.length > 0 ? command : undefined,
    budget: budgetOf(options),
    providerKeys: options.providerKey,
    timeoutMs: options.timeout,
    stdin: options.detach ? false : undefined,
  });
  if (options.detach) printDetached(session, options);
  else process.exitCode = (await new Attachment(client, session, 'all').run(logEnd)).status;
}

export async function cp(from: string, destination: string, options: Options & { user?: string }): Promise<void> {
  const [, id, source] = /^(\w+):(.*)$/s.exec(from) ?? [];
  if (!id) throw new StockadeError('invalid_argument', 'The first path must be SESSION:PATH');
  const client = await connect(options);
  await new Sessions(client).inspect(parseSessionId(id), (sandbox) =>
    copyOut(client, { sandbox, source: source || '.', destination, user: options.user }),
  );
}

export async function inspect(id: string, command: string[], options: Options & CommandOptions): Promise<void> {
  const client = await connect(options);
  const tty = options.tty || command.length === 0;
  process.exitCode = await new Sessions(client).inspect(id, (sandbox) =>
    new RemoteCommand(client, sandbox, { ...options, tty }).run(command.length > 0 ? command : LOGIN_SHELL),
  );
}
