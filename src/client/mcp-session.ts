import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { createParser } from 'eventsource-parser';
import { StockadeError } from '../core/errors.ts';
import { VERSION } from '../core/version.ts';
import { type ApiClient, connectionLost } from './api-client.ts';

const PROTOCOL_VERSION = '2025-11-25';

export interface McpSettings {
  /** The query of `/mcp`. */
  query: Record<string, string | number | string[] | undefined>;
  env?: Record<string, string>;
}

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

/** A session at a server's `/mcp`. Its sandbox lasts while it is joined, and no longer than this process. */
export class McpSession {
  /** What the server last said that a call is waiting for. */
  status: string | undefined;
  /** Of the server that it has joined. */
  client: ApiClient | undefined;
  readonly #name: string;
  readonly #path: string;
  readonly #headers: OutgoingHttpHeaders;
  #stream: IncomingMessage | undefined;
  #lastId = 0;

  constructor(name: string, { query, env }: McpSettings) {
    const given = Object.entries({ ...query, linger: '0s' }).filter(([, value]) => value !== undefined);
    this.#name = name;
    this.#path = `/mcp?${new URLSearchParams(Object.fromEntries(given.map(([key, value]) => [key, String(value)])))}`;
    this.#headers = { 'Stockade-Env': String(new URLSearchParams(env)) };
  }

  /** The stream that it opens keeps the sandbox, and a server that was started on demand, but not this process. */
  async join(client: ApiClient): Promise<ApiClient> {
    // Another server gets the same id, and so knows to tell the model of its loss.
    if (!this.#headers['Mcp-Session-Id']) {
      const clientInfo = { name: this.#name, version: VERSION };
      const params = { protocolVersion: PROTOCOL_VERSION, capabilities: {}, clientInfo };
      const reply = await client.open('POST', this.#path, this.#request('initialize', params));
      await readEvents(reply, () => {});
      this.#headers['Mcp-Session-Id'] = reply.headers['mcp-session-id'];
    }
    const stream = await client.open('GET', this.#path, { headers: this.#headers });
    stream.socket.unref();
    void readEvents(stream, () => {}).then(() => this.#stream === stream && this.leave());
    this.#stream = stream;
    this.client = client;
    return client;
  }

  async call<Result>(
    client: ApiClient,
    {
      name,
      arguments: given,
      traceparent,
      signal,
    }: { name: string; arguments: unknown; traceparent?: unknown; signal?: AbortSignal },
  ): Promise<Result> {
    const params = { name, arguments: given, _meta: { progressToken: 0, traceparent } };
    const reply = await client.open('POST', this.#path, { ...this.#request('tools/call', params), signal });
    let answer: Reply | undefined;
    await readEvents(reply, (message) => {
      this.status = message.params?.message;
      if (!message.params) answer = message;
    });
    if (answer?.result) return answer.result as Result;
    signal?.throwIfAborted();
    throw answer?.error ? new StockadeError('internal', answer.error.message) : connectionLost();
  }

  /** Lets the sandbox go. If it joins again, the model is told of the loss. */
  leave(): void {
    this.#stream?.destroy();
    this.#stream = undefined;
    this.client = undefined;
  }

  /** Resolves once the sandbox has ended. The session cannot be joined again. */
  async end(): Promise<void> {
    await this.client?.call('DELETE', this.#path, { headers: this.#headers }).finally(() => this.leave());
  }

  #request(method: string, params: object): { headers: OutgoingHttpHeaders; json: object } {
    return { headers: this.#headers, json: { jsonrpc: '2.0', id: ++this.#lastId, method, params } };
  }
}
