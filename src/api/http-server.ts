import { createServer, type Server } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import { Hono } from 'hono';
import { StockadeError } from '../core/errors.ts';
import { KiB } from '../core/units.ts';
import { ADMIN_PREFIX, adminApi, OPEN_PATHS } from './admin/admin-api.ts';
import { addE2bRoutes } from './e2b/routes.ts';
import { isEnvdRequest, serveEnvd } from './envd/envd.ts';
import { noteFailure, sendError } from './failures.ts';
import type { RestEnv } from './rest-context.ts';
import type { Services } from './services.ts';

function restApp(services: Services): Hono<RestEnv> {
  const app = new Hono<RestEnv>();
  app.get('/health', (c) => c.json({ status: 'ok' }));
  app.use((c, next) => {
    const { 'x-api-key': key, authorization } = c.env.incoming.headers;
    if (!OPEN_PATHS.has(c.req.path))
      c.set(
        'caller',
        services.keys.authenticate((key as string | undefined) ?? authorization?.replace(/^Bearer /i, '')),
      );
    return next();
  });
  app.route(ADMIN_PREFIX, adminApi(services));
  addE2bRoutes(app, services);
  app.all('*', (c) => {
    throw new StockadeError('not_found', `There is no route ${c.req.method} ${c.req.path.slice(0, 200)}`);
  });
  app.onError((error, c) => {
    const { id: actor, project } = c.get('caller') ?? {};
    const named = services.sandboxes.find(/\/sandboxes\/(\w+)/.exec(c.req.path)?.[1] ?? '')?.record;
    const sandbox = named?.project === project ? named?.id : undefined;
    sendError(c.env.outgoing, noteFailure(services, c.env.incoming, { actor, project, sandbox }, error));
    return RESPONSE_ALREADY_SENT;
  });
  return app;
}

/** One port for everything. Commands and files go round the router, being most of the traffic and all of the bulk. */
export function createHttpServer(services: Services): Server {
  const rest = getRequestListener(restApp(services).fetch, { autoCleanupIncoming: false });
  // Transfers may take any time, and Python's SDK reuses a connection that has been idle for five minutes.
  const options = { requestTimeout: 0, headersTimeout: 60_000, keepAliveTimeout: 620_000, maxHeaderSize: 64 * KiB };
  return createServer(options, (request, response) => {
    response.setHeader('X-Content-Type-Options', 'nosniff');
    try {
      if (services.address.admit(request))
        throw new StockadeError('not_implemented', 'This version of Stockade serves no previews');
      services.address.requireOwnOrigin(request);
    } catch (error) {
      return sendError(response, noteFailure(services, request, {}, error));
    }
    void (isEnvdRequest(request) ? serveEnvd(services, request, response) : rest(request, response));
  });
}
