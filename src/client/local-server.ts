import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { type PlainError, StockadeError } from '../core/errors.ts';
import { ADMIN, ApiClient } from './api-client.ts';

/** As `Sandbox.create` and the other static calls of E2B's SDK take them. */
export interface E2bOptions {
  apiUrl: string;
  sandboxUrl: string;
  domain: string;
  /** A runner key. */
  apiKey: string;
}

export interface LocalOptions {
  /** Default: STOCKADE_DATA_DIR, or else that of your running server, or else ~/.local/share/stockade. */
  dataDir?: string;
}

/** What `stockade locate` prints. */
export interface Located {
  e2b: E2bOptions;
  /** The CLI's own. */
  key: string;
  exitsWhenIdle: boolean;
}

/** The CLI does the work, so that this process loads nothing of the server. Set-up may use the terminal. */
export async function locate({ dataDir }: LocalOptions, { withoutTerminal = false } = {}): Promise<Located> {
  const cli = fileURLToPath(new URL('cli.mjs', import.meta.url));
  const args = [cli, 'locate', ...(dataDir ? ['--data-dir', dataDir] : [])];
  const child = spawn(process.execPath, args, { stdio: ['ignore', 'pipe', 'inherit'], detached: withoutTerminal });
  const [output] = await Promise.all([text(child.stdout), once(child, 'close')]);
  if (output === '') {
    throw new StockadeError('unavailable', `${cli} did not find or start a server`, {
      hint: 'Install the whole package, or give the address and key of a running server.',
    });
  }
  const reply = JSON.parse(output) as Located | { error: PlainError };
  if ('error' in reply) throw StockadeError.revive(reply.error);
  if (reply.exitsWhenIdle) await keepUp(reply.e2b);
  return reply;
}

/** A server that was started on demand stays while a request is open. This one keeps the server up, and not this process. */
async function keepUp({ apiUrl, apiKey }: E2bOptions): Promise<void> {
  const response = await new ApiClient(apiUrl, apiKey).open('GET', `${ADMIN}/server/hold`);
  response
    .on('error', () => {})
    .resume()
    .socket.unref();
}

/** Finds your server, or starts one that lasts as long as this process or any sandbox, and a minute more. */
export async function localServer(options: LocalOptions = {}): Promise<E2bOptions> {
  return (await locate(options)).e2b;
}
