import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Caller } from '../../access/caller.ts';
import { StockadeError } from '../../core/errors.ts';
import { randomHex } from '../../core/ids.ts';
import { isObject } from '../../core/json-shape.ts';
import { answerMcp, KEEP_ALIVE_MS, type McpMessage, parseMcpMessage } from '../../core/mcp-exchange.ts';
import { readBody } from '../../core/request-body.ts';
import { MiB } from '../../core/units.ts';
import { Cells } from '../../sandboxes/cells/cells.ts';
import type { Services } from '../services.ts';
import { newFront } from './front.ts';
import type { Session } from './session.ts';
import { Sessions } from './sessions.ts';
import { callTool } from './tool-call.ts';

const MAX_MESSAGE_BYTES = 8 * MiB;
/** Of one session. A cancellation does not count. */
const MAX_OPEN_REQUESTS = 32;

interface Exchange {
  caller: Caller;
  request: IncomingMessage;
  response: ServerResponse;
}

function attend(session: Session, response: ServerResponse): void {
  if (Math.max(session.openRequests, session.calls.size) >= MAX_OPEN_REQUESTS) {
    throw new StockadeError('exhausted', `This MCP session has ${MAX_OPEN_REQUESTS} requests open, the limit`, {
      hint: 'Wait for one to end.',
    });
  }
  session.attend(response);
}

/** MCP over streamable HTTP. The request's Host, Origin and key have been checked. */
export class McpEndpoint {
  readonly #services: Services;
  readonly #cells: Cells;
  readonly #sessions: Sessions;

  constructor(services: Services) {
    this.#services = services;
    this.#cells = new Cells(services);
    this.#sessions = new Sessions(services);
  }

  async serve(exchange: Exchange): Promise<void> {
    const { request, response } = exchange;
    if (request.method === 'POST')
      return this.#take(exchange, parseMcpMessage(await readBody(request, MAX_MESSAGE_BYTES)));
    if (response.destroyed) return;
    if (request.method === 'GET') return this.#stream(exchange);
    if (request.method === 'DELETE' && request.headers['mcp-session-id']) return this.#end(exchange);
    response.writeHead(405, { Allow: 'GET, POST' }).end();
  }

  /** Nothing is ever sent on it. It shows that the host is still there. */
  #stream({ caller, request, response }: Exchange): void {
    attend(this.#sessions.of(caller, request), response);
    response.writeHead(200, { 'Content-Type': 'text/event-stream', 'Cache-Control': 'no-store' });
    const sayNothing = (): boolean => response.writableEnded || response.writableNeedDrain || response.write(':\n\n');
    const timer = setInterval(sayNothing, KEEP_ALIVE_MS);
    response.once('close', () => clearInterval(timer));
    sayNothing();
  }

  async #end({ caller, request, response }: Exchange): Promise<void> {
    const session = this.#sessions.of(caller, request);
    // One that the URL names is for the next host too.
    if (!session.isNamed) await session.end('its MCP session was ended');
    response.writeHead(204).end();
  }

  async #take(exchange: Exchange, message: McpMessage): Promise<void> {
    const { caller, request, response } = exchange;
    const issuedId = message.method === 'initialize' ? randomHex(32) : undefined;
    const session = this.#sessions.of(caller, request, issuedId);
    // Hosts that share a session may number their requests alike.
    const idOf = (id: unknown): string => JSON.stringify([request.headers['mcp-session-id'], id]);
    if (message.id === undefined) {
      const cancelled = message.method === 'notifications/cancelled' && isObject(message.params) && message.params;
      for (const { id, cancel } of session.calls) if (cancelled && id === idOf(cancelled.requestId)) cancel.abort();
      return void response.writeHead(202).end();
    }
    if (response.destroyed) return;
    attend(session, response);
    if (issuedId) response.setHeader('Mcp-Session-Id', issuedId);
    const call = { id: idOf(message.id), cancel: new AbortController() };
    const { signal } = call.cancel;
    response.once('close', () => response.writableFinished || call.cancel.abort());
    const front = newFront({
      status: () => session.workspace.status(),
      // A call counts until its work has ended, or to hang up would be a way round the limit.
      call: async (tool) => {
        signal.throwIfAborted();
        session.calls.add(call);
        const parts = { services: this.#services, cells: this.#cells, workspace: session.workspace, caller, request };
        return callTool(parts, { ...tool, signal }).finally(() => session.calls.delete(call));
      },
    });
    await answerMcp({ request, response, signal }, message, () => front).catch(
      (error: unknown) => response.destroyed || Promise.reject(error),
    );
  }
}
