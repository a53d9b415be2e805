import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import type { Hono } from 'hono';
import type { RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';
import type { McpEndpoint } from './endpoint.ts';

export function addMcpRoute(app: Hono<RestEnv>, services: Services): void {
  let endpoint: Promise<McpEndpoint> | undefined;
  app.on('ALL', ['/mcp', '/mcp/'], async (c) => {
    endpoint ??= import('./endpoint.ts').then(({ McpEndpoint }) => new McpEndpoint(services));
    await (await endpoint).serve({ caller: c.var.caller, request: c.env.incoming, response: c.env.outgoing });
    return RESPONSE_ALREADY_SENT;
  });
}
