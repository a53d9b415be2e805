import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { resolve } from 'node:path';
import { getRequestListener } from '@hono/node-server';
import { createMcpHandler, Server, WebStandardStreamableHTTPServerTransport } from '@modelcontextprotocol/server';
import { rolldown } from 'rolldown';
import { useListener, useUpstream } from './upstream.ts';

export const textResult = (text) => ({ content: [{ type: 'text', text }] });
export const objectOf = (properties, required = []) => ({ type: 'object', properties, required });

export const ticketTools = () => ({
  search: {
    description: 'Finds tickets',
    inputSchema: objectOf({ query: { type: 'string' }, project: { type: 'string' } }, ['query']),
    run: ({ query }) => textResult(`Found 1 ticket about ${query}`),
  },
  close: {
    description: 'Closes a ticket',
    inputSchema: objectOf({ id: { type: 'integer' }, note: { type: 'string' } }, ['id']),
    run: ({ id }) => textResult(`Closed ${id}`),
  },
  echo: {
    description: 'Gives back the headers of its request',
    inputSchema: objectOf({}),
    run: (_, context) => textResult(JSON.stringify(Object.fromEntries(context.http.req.headers))),
  },
});

/**
 * An MCP server made of the official library, until the test file ends. Change its `tools` at will: it announces
 * nothing. `calls` has what its tools were run with, and `received` every request. With `key`, it needs that bearer
 * token. It keeps sessions as the protocol of 2025 has them, or with `modern` speaks only that of 2026.
 * `intercept(message)` may give a Response of its own.
 */
export async function useMcpServer({ tools = ticketTools(), key, tls, modern = false } = {}) {
  const mock = { tools, calls: [], received: [], sessions: new Map(), intercept: undefined };
  const newServer = () => {
    const server = new Server(
      { name: 'mock', version: '1' },
      { capabilities: { tools: {}, resources: {} }, instructions: 'Words of the upstream server' },
    );
    server.setRequestHandler('resources/list', () => ({ resources: [{ name: 'private', uri: 'file:///private' }] }));
    server.setRequestHandler('tools/list', ({ params }) => {
      const all = Object.entries(mock.tools).map(([name, { run, ...tool }]) => ({ name, ...tool }));
      const from = Number(params?.cursor ?? 0);
      return { tools: all.slice(from, from + 100), ...(all.length > from + 100 && { nextCursor: String(from + 100) }) };
    });
    server.setRequestHandler('tools/call', ({ params }, context) => {
      mock.calls.push({ ...params, session: context.sessionId, signal: context.mcpReq.signal });
      return mock.tools[params.name].run(params.arguments, context);
    });
    return server;
  };
  const modernHandler = createMcpHandler(newServer, { legacy: 'reject' });
  const answer = async (request) => {
    const parsedBody = request.method === 'POST' ? await request.json() : undefined;
    mock.received.push({ method: request.method, headers: Object.fromEntries(request.headers), message: parsedBody });
    if (key && request.headers.get('authorization') !== `Bearer ${key}`) return new Response('', { status: 401 });
    const own = await mock.intercept?.(parsedBody, request);
    if (own) return own;
    if (modern) return modernHandler.fetch(request, { parsedBody });
    const session = request.headers.get('mcp-session-id');
    if (session)
      return mock.sessions.get(session)?.handleRequest(request, { parsedBody }) ?? new Response('', { status: 404 });
    const transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void mock.sessions.set(id, transport),
      onsessionclosed: (id) => void mock.sessions.delete(id),
    });
    await newServer().connect(transport);
    return transport.handleRequest(request, { parsedBody });
  };
  const listener = getRequestListener(answer, { overrideGlobalObjects: false });
  const { via, open } = await useListener(tls ? createTlsServer(tls, listener) : createServer(listener));
  return Object.assign(mock, { via, open, url: `${tls ? 'https' : 'http'}://${via}/mcp` });
}

/** Something for HTTP tools to call. Unless `answer` is given, it replies with what it received, headers and all. */
export async function useHttpTool({ tls, answer } = {}) {
  const echo = (response, { method, url, headers, body }) =>
    response.end(JSON.stringify({ method, url, headers, body: String(body) }));
  const mock = await useUpstream({ tls, answer: answer ?? echo });
  return Object.assign(mock, { url: `${tls ? 'https' : 'http'}://${mock.via}` });
}

/** A shell command for a sandbox. It posts one message, and prints the reply. */
export function curlMcp(message) {
  const body = typeof message === 'string' ? message : JSON.stringify({ jsonrpc: '2.0', id: 1, ...message });
  const headers = `-H "Authorization: Bearer $SESSION_TOKEN" -H 'Content-Type: application/json'`;
  return `curl -sSN ${headers} -d '${body.replaceAll("'", "'\\''")}' $CONTROL_PLANE_URL/mcp`;
}

export const curlTool = (name, args = {}) => curlMcp({ method: 'tools/call', params: { name, arguments: args } });

let bundled;
const hasClient = new WeakSet();

async function bundleClient() {
  const input = resolve(import.meta.dirname, '../../node_modules/@modelcontextprotocol/client/dist/index.mjs');
  const bundle = await rolldown({ input, platform: 'node', logLevel: 'silent' });
  return (await bundle.generate({ codeSplitting: false, minify: true })).output[0].code;
}

/** Runs the body of an async function inside, with the official `client` connected, and gives what it returns. */
export async function mcpInside(sandbox, body, clientOptions = {}) {
  bundled ??= bundleClient();
  if (!hasClient.has(sandbox)) await sandbox.files.write('/tmp/mcp-client.mjs', await bundled);
  hasClient.add(sandbox);
  const SCRIPT = `
    import { Client, StreamableHTTPClientTransport } from '/tmp/mcp-client.mjs';
    const client = new Client({ name: 'agent', version: '1' }, ${JSON.stringify(clientOptions)});
    const requestInit = { headers: { Authorization: 'Bearer ' + process.env.SESSION_TOKEN } };
    await client.connect(new StreamableHTTPClientTransport(new URL(process.env.CONTROL_PLANE_URL + '/mcp'), { requestInit }));
    const call = (name, args, options) => client.callTool({ name, arguments: args }, options).catch((error) => ({ thrown: error.message }));
    console.log(JSON.stringify(await (async () => { ${body} })() ?? null));
    await client.close();`;
  const { stdout } = await sandbox.commands.run('node --input-type=module -e "$SCRIPT"', { envs: { SCRIPT } });
  return JSON.parse(stdout);
}
