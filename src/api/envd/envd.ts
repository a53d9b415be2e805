import type { IncomingMessage, ServerResponse } from 'node:http';
import { z } from 'zod';
import { ERROR_TABLE, StockadeError } from '../../core/errors.ts';
import { CAPTURE } from '../../core/host-paths.ts';
import { sendJson } from '../../core/json-reply.ts';
import { parseInput } from '../../core/parse.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { traceparentOf } from '../../core/traceparent.ts';
import { defaultUserOf } from '../../sandboxes/sandbox.ts';
import { type Asker, noteFailure } from '../failures.ts';
import type { Services } from '../services.ts';
import { actorOf, namedSandbox, signedSandbox } from './authenticate.ts';
import { type Method, type RpcContext, sendConnectError } from './connect.ts';
import { download, upload } from './file-transfer.ts';
import { FILESYSTEM_METHODS, guestPath } from './filesystem-service.ts';
import { PROCESS_METHODS } from './process-service.ts';

export const ENVD_PORT = CAPTURE.port;

const METHODS = new Map<string, Method>([
  ...Object.entries(PROCESS_METHODS).map(([name, method]) => [`/process.Process/${name}`, method] as const),
  ...Object.entries(FILESYSTEM_METHODS).map(([name, method]) => [`/filesystem.Filesystem/${name}`, method] as const),
]);

export const userName = z.string().max(256);

/** What E2B's daemon in the sandbox would serve. Here it is served outside, and the guest never sees a request. */
export function isEnvdRequest({ headers, url = '' }: IncomingMessage): boolean {
  return 'e2b-sandbox-id' in headers || /^\/(files(\?|$)|process\.|filesystem\.)/.test(url);
}

function userOf({ headers }: IncomingMessage, query: URLSearchParams | undefined): string | undefined {
  const basic = /^Basic (.*)/i.exec(headers.authorization ?? '')?.[1];
  const named = query
    ? query.get('username')
    : basic &&
      Buffer.from(basic, 'base64')
        .toString()
        .replace(/:[^:]*$/, '');
  return named ? parseInput(userName, named, 'The user') : undefined;
}

async function serveRest(context: RpcContext, route: string, query: URLSearchParams): Promise<void> {
  const path = parseInput(guestPath, query.get('path') ?? undefined, 'The path');
  if (route === 'GET /files') return download(context, path);
  if (route === 'POST /files') return upload(context, path);
  if (route !== 'GET /envs')
    throw new StockadeError('not_implemented', `A sandbox does not serve ${route.slice(0, 200)}`);
  const { env } = await (await context.services.guests.call(context.visit, 'env', {})).result();
  sendJson(context.response, 200, env);
}

export async function serveEnvd(services: Services, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const [pathname = '', search] = (request.url ?? '').split(/\?(.*)/s);
  const method = request.method === 'POST' ? METHODS.get(pathname) : undefined;
  const query = method ? undefined : new URLSearchParams(search);
  const asker: Asker = {};
  try {
    const signed =
      pathname === '/files' && query?.has('signature') ? await signedSandbox(services, request, query) : undefined;
    const sandbox = signed ?? namedSandbox(services, request);
    Object.assign(asker, { project: sandbox.record.project, sandbox: sandbox.record.id });
    if (pathname === '/health') return void response.writeHead(204).end();
    const actor = signed ? 'signature' : actorOf(services, request, sandbox);
    asker.actor = actor;
    const context = {
      services,
      request,
      response,
      user: userOf(request, query) ?? defaultUserOf(sandbox.record),
      visit: { sandbox, actor, signal: hangUpSignal(response), traceparent: traceparentOf(request) },
    };
    await (query ? serveRest(context, `${request.method} ${pathname}`, query) : method?.handle(context));
  } catch (cause) {
    const error = noteFailure(services, request, asker, cause);
    const status = ERROR_TABLE[error.code].http;
    if (method) sendConnectError(response, method, error);
    else if (response.headersSent) response.destroy();
    else
      sendJson(response, status, {
        code: status,
        // E2B refuses a signed URL with exactly the two other fields.
        ...(!query?.has('signature') && { error_code: error.code }),
        message: error.message,
        ...(status === 502 && { sandboxId: request.headers['e2b-sandbox-id'] }),
      });
  }
}
