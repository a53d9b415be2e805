import type { Hono } from 'hono';
import { z } from 'zod';
import { referenceOf } from '../../catalogue/names.ts';
import type { Found } from '../../catalogue/template.ts';
import { ERROR_TABLE, StockadeError } from '../../core/errors.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import { bodyOf, queryOf, type RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { listQuery, pageBy } from './listing.ts';
import { sayMemoryKept } from './memory-headers.ts';
import { connection, type Documented, type Schemas } from './replies.ts';
import { seconds } from './requests.ts';

export const MAX_FORKS = 100;
const DEFAULT_FORK_TIMEOUT_MS = 300_000;

const snapshotBody = z.strictObject({ name: z.string().max(300).nullish(), memory: z.boolean().nullish() });
const forkBody = z.strictObject({ count: z.int().min(1).max(MAX_FORKS).nullish(), timeout: seconds.nullish() });
const snapshotsQuery = z.object({
  sandboxID: z.string().optional(),
  name: z.string().optional(),
  limit: listQuery.shape.limit,
  nextToken: z.string().optional(),
});

function snapshotInfo(found: Found): Schemas['SnapshotInfo'] {
  const { name, project } = found.template;
  const id = name ? `${project}/${referenceOf(found)}` : referenceOf(found);
  return { snapshotID: id, names: name ? [id] : [] };
}

/** It holds as a page token when snapshots come and go. */
const position = ({ version }: Found): string => String(version.createdAtMs).padStart(15, '0') + version.id;

export function addSnapshotRoutes(app: Hono<RestEnv>, { snapshots, catalogue, address }: Services): void {
  app.post('/sandboxes/:id/snapshots', async (c) => {
    const { name, memory } = await bodyOf(c, snapshotBody);
    const found = await snapshots.create(
      c.var.caller,
      c.req.param('id'),
      { name: name || undefined, filesOnly: memory === false || undefined },
      hangUpSignal(c.env.outgoing),
    );
    sayMemoryKept(c, found.version.memory !== undefined);
    return c.json(snapshotInfo(found) satisfies Documented<'/sandboxes/{sandboxID}/snapshots', 'post', 201>, 201);
  });
  app.get('/snapshots', (c) => {
    const { caller } = c.var;
    const { sandboxID, name, ...paging } = queryOf(c, snapshotsQuery);
    const named = name === undefined ? undefined : catalogue.find(caller.project, name);
    const tagged = name?.includes(':') ? catalogue.lookUp(caller.project, name)?.version : undefined;
    const sorted = snapshots
      .list(caller)
      .filter(({ version }) => sandboxID === undefined || version.snapshot?.sandbox === sandboxID)
      .filter(
        ({ template, version }) => name === undefined || (name.includes(':') ? version === tagged : template === named),
      )
      .sort((a, b) => (position(a) < position(b) ? 1 : -1));
    const { page, nextToken } = pageBy(position, sorted, paging);
    if (nextToken) c.header('X-Next-Token', nextToken);
    return c.json(page.map(snapshotInfo) satisfies Documented<'/snapshots', 'get', 200>);
  });
  app.post('/sandboxes/:id/fork', async (c) => {
    const { count, timeout } = await bodyOf(c, forkBody);
    const request = {
      count: count ?? 1,
      timeoutMs: timeout == null ? undefined : timeout * 1000,
      defaultTimeoutMs: DEFAULT_FORK_TIMEOUT_MS,
    };
    const { copies, memoryKept } = await snapshots.fork(
      c.var.caller,
      c.req.param('id'),
      request,
      hangUpSignal(c.env.outgoing),
    );
    const body = copies.map((copy) =>
      copy instanceof StockadeError
        ? { error: { code: ERROR_TABLE[copy.code].http, message: copy.message } }
        : { sandbox: connection(copy, address.previewDomain(c.env.incoming)) },
    );
    sayMemoryKept(c, memoryKept);
    return c.json(body satisfies Documented<'/sandboxes/{sandboxID}/fork', 'post', 201>, 201);
  });
}
