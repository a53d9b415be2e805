import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { type CallToolResult, LATEST_PROTOCOL_VERSION } from '@modelcontextprotocol/server';
import { createParser } from 'eventsource-parser';
import type { ToolRequest, ToolRunner } from '../../api/mcp/front.ts';
import { type ApiClient, connectionLost } from '../../client/api-client.ts';
import { locate } from '../../client/local-server.ts';
import { StockadeError } from '../../core/errors.ts';
import { within } from '../../core/time-limit.ts';
import { VERSION } from '../../core/version.ts';
import type { SandboxOptions } from '../commands/sandbox-options.ts';
import { connect, localServers } from '../find-server.ts';

export type McpOptions = Pick<SandboxOptions, 'template' | 'policy' | 'allow' | 'env' | 'memory' | 'cpus' | 'dataDir'>;

/** A first set-up takes longer than a host waits for a call. It goes on, for the next. */
const SERVER_PATIENCE_MS = 45_000;

interface Reply {
  result?: unknown;
  error?: { message: string };
  params?: { message?: string };
}

/** Calls `onMessage` for each, and resolves at the stream's end, however that comes. */
function readEvents(response: IncomingMessage, onMessage: (message: Reply) => void): Promise<void> {
  const parser = createParser({ onEvent: ({ data }) => data && onMessage(JSON.parse(data)) });
  response.setEncoding('utf8').on('data', (text: string) => parser.feed(text));
  return new Promise((resolve) => response.on('error', () => {}).once('close', resolve));
}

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
  readonly #path: string;
  readonly #headers: OutgoingHttpHeaders;
  #joining: Promise<ApiClient> | undefined;
  #client: ApiClient | undefined;
  #status: string | undefined;
  #lastId = 0;

  constructor(options: McpOptions) {
    const { template, policy, allow, cpus, memory, env } = options;
    const settings = { template, policy, allow, cpus, memory: memory && `${memory}B`, linger: '0s' };
    const given = Object.entries(settings).filter(([, value]) => value !== undefined);
    this.#options = options;
    this.#path = `/mcp?${new URLSearchParams(Object.fromEntries(given.map(([name, value]) => [name, String(value)])))}`;
    this.#headers = { 'Stockade-Env': String(new URLSearchParams(env)) };
  }

  status(): string | undefined {
    return this.#joining ? 'Starting the Stockade server' : this.#status;
  }

  async call({ name, arguments: given, traceparent, signal }: ToolRequest): Promise<CallToolResult> {
    const client = this.#client ?? (await this.#joined());
    const params = { name, arguments: given, _meta: { progressToken: 0, traceparent } };
    const reply = await client.open('POST', this.#path, { ...this.#request('tools/call', params), signal });
    let answer: Reply | undefined;
    await readEvents(reply, (message) => {
      this.#status = message.params?.message;
      if (!message.params) answer = message;
    });
    if (answer?.result) return answer.result as CallToolResult;
    throw answer?.error ? new StockadeError('internal', answer.error.message) : connectionLost();
  }

  #request(method: string, params: object): { headers: OutgoingHttpHeaders; json: object } {
    return { headers: this.#headers, json: { jsonrpc: '2.0', id: ++this.#lastId, method, params } };
  }

  #joined(): Promise<ApiClient> {
    this.#joining ??= this.#join().finally(() => (this.#joining = undefined));
    return within(SERVER_PATIENCE_MS, 'Starting the server', this.#joining).catch((error: StockadeError) => {
      if (error.code !== 'timeout') throw error;
      throw new StockadeError('unavailable', 'Stockade is still setting itself up', { hint: 'Try again in a minute.' });
    });
  }

  /** The stream that it opens keeps the sandbox, and a server that was started on demand, for as long as this process lives. */
  async #join(): Promise<ApiClient> {
    if (mayNeedStarting(this.#options)) await startServer(this.#options);
    const client = await connect(this.#options);
    // Another server gets the same id, and so knows to tell the model of its loss.
    if (!this.#headers['Mcp-Session-Id']) {
      const clientInfo = { name: 'stockade mcp', version: VERSION };
      const params = { protocolVersion: LATEST_PROTOCOL_VERSION, capabilities: {}, clientInfo };
      const reply = await client.open('POST', this.#path, this.#request('initialize', params));
      await readEvents(reply, () => {});
      this.#headers['Mcp-Session-Id'] = reply.headers['mcp-session-id'];
    }
    const stream = await client.open('GET', this.#path, { headers: this.#headers });
    void readEvents(stream, () => {}).then(() => (this.#client = undefined));
    this.#client = client;
    return client;
  }
}
