import type { CallToolResult } from '@modelcontextprotocol/server';
import type { ToolRequest, ToolRunner } from '../../api/mcp/front.ts';
import type { ApiClient } from '../../client/api-client.ts';
import { locate } from '../../client/local-server.ts';
import { McpSession } from '../../client/mcp-session.ts';
import { StockadeError } from '../../core/errors.ts';
import { within } from '../../core/time-limit.ts';
import type { SandboxOptions } from '../commands/sandbox-options.ts';
import { connect, localServers } from '../find-server.ts';

export type McpOptions = Pick<SandboxOptions, 'template' | 'policy' | 'allow' | 'env' | 'memory' | 'cpus' | 'dataDir'>;

/** A first set-up takes longer than a host waits for a call. It goes on, for the next. */
const SERVER_PATIENCE_MS = 45_000;

/** One that was started on demand is replaced if its config has changed. */
function mayNeedStarting(options: McpOptions): boolean {
  if (process.env.STOCKADE_API_URL && !options.dataDir) return false;
  return localServers(options)[0]?.notice.exitsWhenIdle ?? true;
}

/** In a session of its own, sudo cannot put a prompt on a terminal that the host is drawing on. */
async function startServer(options: McpOptions): Promise<void> {
  await locate({ dataDir: options.dataDir }, { withoutTerminal: true }).catch((error: StockadeError) => {
    if (!error.message.startsWith('Starting a server needs root')) throw error;
    throw new StockadeError('denied', 'No Stockade server is running, and sudo cannot ask for a password here', {
      hint: 'The user must run "stockade serve" in a terminal. Then call this again.',
    });
  });
}

/** A session at the server's own endpoint. It finds or starts the server at the first call, and again after it has gone. */
export class RemoteSession implements ToolRunner {
  readonly #options: McpOptions;
  readonly #session: McpSession;
  #joining: Promise<ApiClient> | undefined;

  constructor(options: McpOptions) {
    const { template, policy, allow, cpus, memory, env } = options;
    const query = { template, policy, allow, cpus, memory: memory && `${memory}B` };
    this.#options = options;
    this.#session = new McpSession('stockade mcp', { query, env });
  }

  status(): string | undefined {
    return this.#joining ? 'Starting the Stockade server' : this.#session.status;
  }

  async call(request: ToolRequest): Promise<CallToolResult> {
    return this.#session.call(this.#session.client ?? (await this.#joined()), request);
  }

  #joined(): Promise<ApiClient> {
    this.#joining ??= this.#join().finally(() => (this.#joining = undefined));
    return within(SERVER_PATIENCE_MS, 'Starting the server', this.#joining).catch((error: StockadeError) => {
      if (error.code !== 'timeout') throw error;
      throw new StockadeError('unavailable', 'Stockade is still setting itself up', { hint: 'Try again in a minute.' });
    });
  }

  async #join(): Promise<ApiClient> {
    if (mayNeedStarting(this.#options)) await startServer(this.#options);
    return this.#session.join(await connect(this.#options));
  }
}
