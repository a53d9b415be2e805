import type { ApiClient } from '../../client/api-client.ts';
import type { McpSession } from '../../client/mcp-session.ts';

export interface Image {
  type: 'image';
  /** Base64. */
  data: string;
  mimeType: string;
}

export interface ToolResult {
  text: string;
  images: Image[];
  isError: boolean;
  /** Missing if none could be made. */
  sandbox?: string;
  exitCode?: number;
}

interface McpResult {
  content: [{ text: string }, ...Image[]];
  isError: boolean;
  _meta?: { 'stockade/facts'?: Pick<ToolResult, 'sandbox' | 'exitCode'> };
}

export type WithServer = (join: (client: ApiClient) => Promise<ApiClient>) => Promise<ApiClient>;

const MCP_ADVICE = /add "--allow (\S+)" \(over HTTP, "allow=\1"\) to this MCP server/g;

/** One conversation's sandbox. The server's MCP tools do the work: they make it, replace it, cut output and tell of denials. */
export class Thread {
  readonly #session: McpSession;
  readonly #withServer: WithServer;
  readonly #idleMs: number;
  #joining: Promise<ApiClient> | undefined;
  #users = 0;
  #idling: NodeJS.Timeout | undefined;

  constructor(session: McpSession, withServer: WithServer, idleMs: number) {
    this.#session = session;
    this.#withServer = withServer;
    this.#idleMs = idleMs;
  }

  get isSpare(): boolean {
    return this.#users === 0 && !this.#session.client;
  }

  /** The sandbox is kept while `work` runs. */
  async use<T>(work: (client: ApiClient) => Promise<T>): Promise<T> {
    clearTimeout(this.#idling);
    this.#users++;
    try {
      return await work(this.#session.client ?? (await (this.#joining ??= this.#join())));
    } finally {
      if (--this.#users === 0) this.#idling = setTimeout(() => this.#session.leave(), this.#idleMs).unref();
    }
  }

  async call(name: string, args: unknown, signal?: AbortSignal): Promise<ToolResult> {
    const request = { name, arguments: args, signal };
    const { content, isError, _meta } = await this.use((client) => this.#session.call<McpResult>(client, request));
    const [{ text }, ...images] = content;
    const reworded = text.replace(MCP_ADVICE, 'add "$1" to the option "allow" of this agent\'s sandbox');
    return { text: reworded, images, isError, ..._meta?.['stockade/facts'] };
  }

  async close(): Promise<void> {
    await this.#joining?.catch(() => {});
    clearTimeout(this.#idling);
    await this.#session.end();
  }

  #join(): Promise<ApiClient> {
    return this.#withServer((client) => this.#session.join(client)).finally(() => (this.#joining = undefined));
  }
}
