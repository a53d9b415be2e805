import type { ServerResponse } from 'node:http';
import { basename, resolve } from 'node:path';
import { RESPONSE_ALREADY_SENT } from '@hono/node-server/utils/response';
import type { Hono } from 'hono';
import { z } from 'zod';
import type { VolumeEntry } from '../../channel/volume-calls.ts';
import { ERROR_TABLE, StockadeError } from '../../core/errors.ts';
import { sendJson } from '../../core/json-reply.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { cString } from '../../sandboxes/create-request.ts';
import type { VolumeCall } from '../../volumes/volume-content.ts';
import { sendJsonList } from '../envd/connect.ts';
import { decoded, sendFile } from '../envd/file-transfer.ts';
import { type Asker, noteFailure } from '../failures.ts';
import { bodyOf, isoTime, queryOf, type RestContext, type RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';

/** A client that neither sends nor reads must not hold one of the few workbenches for good. */
const STALL_TIMEOUT_MS = 5 * 60_000;
const MAX_ID = 65_535;

export const volumePath = cString
  .min(1)
  .max(4096)
  .transform((path) => resolve('/', path));

const id = z.int().min(0).max(MAX_ID);
const mode = z.int().min(0).max(0o7777);
const decimal = z.string().regex(/^\d+$/, { error: 'expected a decimal number' }).transform(Number);

const atPath = z.object({ path: volumePath });
const listQuery = atPath.extend({ depth: decimal.default(1) });
const makeQuery = atPath.extend({
  uid: decimal.pipe(id).optional(),
  gid: decimal.pipe(id).optional(),
  mode: decimal.pipe(mode).optional(),
  force: z.stringbool().default(false),
});
const changeBody = z.strictObject({ uid: id.nullish(), gid: id.nullish(), mode: mode.nullish() });

function entryJson({ atimeMs, mtimeMs, ctimeMs, ...entry }: VolumeEntry): object {
  const times = { atime: isoTime(atimeMs), mtime: isoTime(mtimeMs), ctime: isoTime(ctimeMs) };
  return { name: basename(entry.path) || '/', ...entry, ...times };
}

async function* entriesJson(entries: AsyncIterable<VolumeEntry>): AsyncGenerator<object> {
  for await (const entry of entries) yield entryJson(entry);
}

/** For a request that is served from a volume's workbench. */
export function stallSignal(response: ServerResponse): AbortSignal {
  return hangUpSignal(response.setTimeout(STALL_TIMEOUT_MS, () => response.destroy()));
}

const ROUTES: Record<string, (c: RestContext, call: VolumeCall, response: ServerResponse) => Promise<void>> = {
  'GET path': async (c, call, response) =>
    sendJson(response, 200, entryJson(await (await call('volumeStat', queryOf(c, atPath))).result())),
  async 'PATCH path'(c, call, response) {
    const { uid, gid, mode } = await bodyOf(c, changeBody);
    const change = { ...queryOf(c, atPath), uid: uid ?? undefined, gid: gid ?? undefined, mode: mode ?? undefined };
    sendJson(response, 200, entryJson(await (await call('volumeChange', change)).result()));
  },
  async 'DELETE path'(c, call, response) {
    await (await call('volumeRemove', queryOf(c, atPath))).result();
    response.writeHead(204).end();
  },
  'GET dir': async (c, call, response) =>
    sendJsonList(response, entriesJson((await call('volumeList', queryOf(c, listQuery))).messages())),
  'POST dir': async (c, call, response) =>
    sendJson(response, 201, entryJson(await (await call('volumeMakeDir', queryOf(c, makeQuery))).result())),
  'GET file'(c, call, response) {
    const { path } = queryOf(c, atPath);
    return sendFile(c.env.incoming, response, path, (range) => call('volumeRead', { path, range }));
  },
  async 'PUT file'(c, call, response) {
    const writing = await call('volumeWrite', queryOf(c, makeQuery));
    const body = decoded(c.env.incoming);
    sendJson(response, 201, entryJson(await writing.upload(body).finally(() => void body.return(undefined))));
  },
};

/** These come before the check of the API key, and authorise themselves. */
export function addVolumeContentRoutes(app: Hono<RestEnv>, services: Services): void {
  app.all('/volumecontent/:id/:kind', async (c) => {
    const { incoming: request, outgoing: response } = c.env;
    const { id: volume, kind } = c.req.param();
    const asker: Asker = {};
    try {
      const token = /^Bearer +(.*)/i.exec(request.headers.authorization ?? '')?.[1];
      const caller = services.volumeTokens.authenticate(volume, token);
      Object.assign(asker, { project: caller.project, actor: caller.id });
      const route = ROUTES[`${request.method} ${kind}`];
      if (!route)
        throw new StockadeError('not_found', `There is no route ${request.method} ${c.req.path.slice(0, 200)}`);
      await services.volumeContent.use(caller, volume, stallSignal(response), (call) => route(c, call, response));
    } catch (cause) {
      const { code, message } = noteFailure(services, request, asker, cause);
      if (response.headersSent) response.destroy();
      else sendJson(response, ERROR_TABLE[code].http, { code, message });
    }
    return RESPONSE_ALREADY_SENT;
  });
}
