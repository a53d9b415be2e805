import type { IncomingMessage, ServerResponse } from 'node:http';
import { createMcpHandler, type Server, type ServerContext } from '@modelcontextprotocol/server';
import { StockadeError } from './errors.ts';
import { send } from './frame-stream.ts';
import { isNestedPast, isObject, type JsonObject } from './json-shape.ts';
import { parseJson } from './request-body.ts';

const MAX_DEPTH = 64;
export const KEEP_ALIVE_MS = 5000;

export interface McpMessage extends JsonObject {
  method: string;
}

export interface McpExchange {
  request: IncomingMessage;
  response: ServerResponse;
  /** Ends the reply, unanswered. */
  signal: AbortSignal;
}

export function parseMcpMessage(body: Buffer): McpMessage {
  const message = parseJson(body);
  if (isObject(message) && typeof message.method === 'string' && !isNestedPast(message, MAX_DEPTH))
    return message as McpMessage;
  const expected = `one request or notification of JSON-RPC, nested at most ${MAX_DEPTH} deep`;
  throw new StockadeError('invalid_argument', `The body is not ${expected}`);
}

/** Answers one request over streamable HTTP, in whichever version of the protocol it came. */
export async function answerMcp(
  { request, response, signal }: McpExchange,
  parsedBody: McpMessage,
  newServer: () => Server,
): Promise<void> {
  const own = Object.entries(request.headers).filter(([name]) => /^mcp-(protocol-version|method|name)$/.test(name));
  const headers = {
    ...(Object.fromEntries(own) as Record<string, string>),
    'Content-Type': 'application/json',
    Accept: 'application/json, text/event-stream',
  };
  const handler = createMcpHandler(newServer, { responseMode: 'sse', keepAliveMs: KEEP_ALIVE_MS });
  const reply = await handler.fetch(new Request('http://stockade/mcp', { method: 'POST', headers, signal }), {
    parsedBody,
  });
  response.writeHead(reply.status, Object.fromEntries(reply.headers)).flushHeaders();
  for await (const bytes of reply.body ?? []) await send(response, bytes);
  response.end();
}

/** A client that asked for progress can restart its own timeout on each. */
export function tickerFor(
  { mcpReq }: ServerContext,
  everyMs = KEEP_ALIVE_MS,
  status?: () => string | undefined,
): NodeJS.Timeout | undefined {
  const progressToken = mcpReq._meta?.progressToken;
  if (progressToken === undefined) return undefined;
  let progress = 0;
  const tick = (): Promise<void> =>
    mcpReq
      .notify({
        method: 'notifications/progress',
        params: { progressToken, progress: ++progress, message: status?.() },
      })
      .catch(() => {});
  return setInterval(tick, everyMs);
}
