import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, InvalidArgumentError } from 'commander';
import { ADMIN, type ApiClient } from '../../client/api-client.ts';
import { type Link, previewsOn } from '../../client/previews.ts';
import { errnoOf, StockadeError } from '../../core/errors.ts';
import { isSandboxId } from '../../core/ids.ts';
import { DEFAULT_API_PORT } from '../../core/service-ports.ts';
import { abort, splice } from '../../core/splice.ts';
import { say } from '../../setup/progress.ts';
import { report } from '../failure.ts';
import { connect, type ServerOptions } from '../find-server.ts';
import { parsePort, parseSandboxId } from '../option-values.ts';
import { print, printJson } from '../output.ts';

const CHECK_INTERVAL_MS = 2000;

interface Mapping {
  local: number;
  port: number;
}

interface PreviewOptions extends ServerOptions {
  path?: string;
  json?: boolean;
}

export function parseGuestPort(text: string): number {
  if (Number(text) >= 1 && Number(text) <= 65_535) return parsePort(text);
  throw new InvalidArgumentError('Expected a port from 1 to 65535.');
}

function collectMapping(text: string, earlier: Mapping[] = []): Mapping[] {
  const [local = '', port = local] = text.split(/:(.*)/s);
  const mapping = { port: parseGuestPort(port), local: parsePort(local) };
  // A guest's page could leave a service worker on that origin, which would see the next link to the dashboard.
  if (mapping.local === DEFAULT_API_PORT)
    throw new InvalidArgumentError(`That local port is kept for the dashboard. Write 0:${port} for a free one.`);
  return [...earlier, mapping];
}

async function listen(client: ApiClient, path: string, { local, port }: Mapping): Promise<number> {
  const join = async (socket: Socket): Promise<void> => {
    try {
      splice(socket, await client.upgrade(`${path}?port=${port}`, 'tcp'));
    } catch (error) {
      report(error);
      abort(socket);
    }
  };
  const options = { allowHalfOpen: true, noDelay: true, pauseOnConnect: true };
  const server = createServer(options, (socket) => join(socket.on('error', () => {})));
  await once(server.listen(local, '127.0.0.1'), 'listening').catch((error: unknown) => {
    const why = errnoOf(error) === 'EADDRINUSE' ? 'it is in use' : errnoOf(error);
    throw new StockadeError('unavailable', `Cannot listen on port ${local}: ${why}`, {
      hint: `Write 0:${port} to have a free one picked.`,
    });
  });
  return (server.address() as AddressInfo).port;
}

async function forward(id: string, mappings: Mapping[], options: ServerOptions): Promise<void> {
  const path = `${ADMIN}/sandboxes/${parseSandboxId(id)}/forward`;
  const client = await connect(options);
  const check = (): Promise<void> => client.call('GET', path, { query: { port: mappings[0]?.port } });
  await check();
  const lines = [];
  for (const mapping of mappings)
    lines.push(`127.0.0.1:${await listen(client, path, mapping)} -> ${id}:${mapping.port}`);
  lines.forEach(print);
  say('forwarding until the sandbox ends, or Ctrl-C');
  for (;;) {
    await sleep(CHECK_INTERVAL_MS);
    await check();
  }
}

export function printLink(link: Link, json: boolean | undefined): void {
  if (json) printJson(link);
  else print(link.url);
  if (!json) say('open this in a browser. It works once, within five minutes');
}

async function preview(target: string, port: number | undefined, options: PreviewOptions): Promise<void> {
  const { path, json } = options;
  if (port === undefined && (path !== undefined || isSandboxId(target)))
    throw new StockadeError('invalid_argument', 'The port is missing', {
      hint: 'Give a sandbox and a port, or an address alone.',
    });
  const to = port === undefined ? target : { sandbox: parseSandboxId(target), port, path };
  printLink(await previewsOn(await connect(options)).link(to), json);
}

export function addForward(program: Command): void {
  program
    .command('forward')
    .description("map ports on 127.0.0.1 to a sandbox's, for any TCP protocol")
    .argument('<sandbox>', 'its id')
    .argument('<[local:]port...>', 'such as 5432 or 8080:80; a local port of 0 picks a free one', collectMapping)
    .action(forward);
  program
    .command('preview')
    .description("print a one-time link that opens a sandbox's port in a browser")
    .argument('<sandbox>', 'its id, or an address from getHost() or stream.getUrl()')
    .argument('[port]', 'where its web server listens', parseGuestPort)
    .option('--path <path>', 'where the link leads, with any query (default: /)')
    .option('--json', 'as JSON')
    .action(preview);
}
