import { type ChangeOptions, Deployments } from '../../client/deployments.ts';
import type { Deployment } from '../../core/deployment-api.ts';
import { terminalText } from '../../core/terminal-text.ts';
import { report } from '../failure.ts';
import { connect } from '../find-server.ts';
import { print, printJson, printList, shortTime } from '../output.ts';
import { SharedTerminal } from '../shared-terminal.ts';
import { type OutputOptions, sayLines } from './outcome.ts';
import { aboutServer, withProgress } from './progress.ts';
import { settingsOf } from './settings-text.ts';

const deploymentsOf = async (options: OutputOptions): Promise<Deployments> => new Deployments(await connect(options));

export async function list(options: OutputOptions): Promise<void> {
  printList(
    await (await deploymentsOf(options)).list(),
    options.json,
    'There are no deployments. Make one with "stockade deploy".',
    {
      NAME: (row) => row.name,
      STATE: (row) => row.state,
      VERSION: (row) => String(row.version.number),
      RESTARTS: (row) => String(row.restarts),
      ACCESS: (row) => row.access,
      ADDRESS: (row) => row.url ?? row.label,
    },
  );
}

export async function show(name: string, options: OutputOptions): Promise<void> {
  const deployment = await (await deploymentsOf(options)).get(name);
  if (options.json) return printJson(deployment);
  const { url, label, access, state, problem, sandbox, restarts, version, versions } = deployment;
  const facts = { address: url ?? label, access, state, problem, sandbox, restarts, version: version.number };
  for (const [what, value] of [...Object.entries(facts), ...settingsOf(version)])
    if (value !== undefined) print(terminalText(`${what.padEnd(15)}${value}`));
  print('');
  printList(versions, false, '', {
    VERSION: (row) => row.number + (row.current ? ' (current)' : ''),
    MADE: (row) => shortTime(row.createdAt),
    BY: (row) => row.createdBy,
    FROM: (row) => row.source,
    COMMAND: (row) => settingsOf(row).get('command') ?? '',
  });
}

export async function logs(name: string, options: OutputOptions & { follow?: boolean; tail?: number }): Promise<void> {
  const terminal = new SharedTerminal();
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  const reading = { follow: options.follow, from: options.tail === undefined ? 0 : -Math.max(options.tail, 1) };
  const showLine = (value: object) =>
    terminal.show(process.stdout, Buffer.from(`${terminalText(JSON.stringify(value))}\n`));
  for await (const output of (await deploymentsOf(options)).logs(name, reading)) {
    let isRead = true;
    if (output.type === 'notice') {
      if (options.json) isRead = await showLine(output.notice);
      else await terminal.say(output.notice.message);
    } else {
      const { type, bytes } = output;
      isRead = await (options.json
        ? showLine({ type, text: decoders[type].decode(bytes, { stream: true }) })
        : terminal.show(process[type], bytes));
    }
    if (!isRead) return;
  }
}

export async function open(name: string, options: OutputOptions & { path?: string }): Promise<void> {
  const deployments = await deploymentsOf(options);
  const { url, access } = await deployments.get(name);
  const isPublic = access === 'public' && url !== null;
  const link = isPublic ? { url: url + (options.path ?? '') } : await deployments.link(name, options.path);
  if (options.json) return printJson(link);
  print(terminalText(link.url));
  if (!isPublic) sayLines('open this in a browser. It works once, within five minutes');
}

async function swap(
  options: OutputOptions,
  change: (deployments: Deployments, progress: ChangeOptions) => Promise<Deployment>,
): Promise<void> {
  const client = await connect(options);
  const deployment = await withProgress(client, await aboutServer(client), (progress) =>
    change(new Deployments(client), progress),
  );
  if (options.json) printJson(deployment);
  else sayLines(`version ${deployment.version.number} of ${deployment.name} is live`);
}

export function rollback(name: string, version: number | undefined, options: OutputOptions): Promise<void> {
  return swap(options, (deployments, progress) => deployments.rollback(name, version, progress));
}

export function restart(name: string, options: OutputOptions): Promise<void> {
  return swap(options, (deployments, progress) => deployments.restart(name, progress));
}

export async function token(name: string, options: OutputOptions & { rotate?: boolean }): Promise<void> {
  const token = await (await deploymentsOf(options)).token(name, options);
  if (options.json) printJson({ token });
  else print(terminalText(token));
}

export async function remove(names: string[], options: OutputOptions): Promise<void> {
  const deployments = await deploymentsOf(options);
  const removed: { name: string }[] = [];
  for (const name of names) {
    await deployments.remove(name).then(
      () => removed.push({ name }),
      (error: unknown) => (process.exitCode = report(error)),
    );
  }
  if (options.json) printJson(removed);
  else for (const { name } of removed) print(name);
}
