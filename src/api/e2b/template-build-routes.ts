import type { Hono } from 'hono';
import { z } from 'zod';
import { StockadeError } from '../../core/errors.ts';
import { parseInput } from '../../core/parse.ts';
import { bodyChunks } from '../../core/request-body.ts';
import { MiB } from '../../core/units.ts';
import { enforce } from '../../policy/decide.ts';
import { cpus, MIN_MEMORY_BYTES } from '../../policy/schema.ts';
import { LOG_LEVELS, type LogLevel } from '../../sandboxes/logs.ts';
import { destinations } from '../../sandboxes/network-request.ts';
import type { BuildRecord, Report } from '../../templates/build-history.ts';
import type { LogEntry } from '../../templates/build-log.ts';
import type { PolicyWish } from '../../templates/build-policy.ts';
import { e2bBuild, planOf } from '../../templates/e2b-plan.ts';
import { MAX_PLAN_BYTES, uploadHash } from '../../templates/plan-schema.ts';
import { reference, tagList, targetOf, templateOf } from '../../templates/references.ts';
import { bodyOf, queryOf, type RestContext, type RestEnv, wholeParameter } from '../rest-context.ts';
import type { Services } from '../services.ts';
import type { Documented } from './replies.ts';
import * as reply from './template-replies.ts';

const UPLOAD_PATH = '/template-upload';

const requestBody = z.strictObject({
  name: reference.nullish(),
  alias: reference.nullish(),
  tags: tagList.nullish(),
  cpuCount: cpus.nullish(),
  memoryMB: z
    .int()
    .min(MIN_MEMORY_BYTES / MiB)
    .max(2 ** 23)
    .nullish(),
  minFreeDiskMb: z.int().min(0).nullish(),
  teamID: z.string().nullish(),
});
const pageQuery = z.object({
  limit: wholeParameter.max(1000).default(1000),
  level: z.enum(LOG_LEVELS).default('debug'),
});
const statusQuery = pageQuery.extend({ logsOffset: wholeParameter.default(0) });
const logsQuery = pageQuery.extend({
  cursor: wholeParameter.optional(),
  direction: z.enum(['forward', 'backward']).default('forward'),
});

/** E2B's builds have no metadata, but its SDKs can send headers. */
function wishOf(c: RestContext): PolicyWish {
  const allowOut = c.req
    .header('Stockade-Allow')
    ?.split(/[\s,]+/)
    .filter(Boolean);
  return {
    policy: c.req.header('Stockade-Policy'),
    allowOut: parseInput(destinations.optional(), allowOut, 'Stockade-Allow'),
  };
}

const atLeast = (level: LogLevel, { entries }: Report): LogEntry[] =>
  entries.filter((entry) => LOG_LEVELS.indexOf(reply.levelOf(entry)) >= LOG_LEVELS.indexOf(level));

export function addTemplateBuildRoutes(app: Hono<RestEnv>, services: Services): void {
  const { catalogue, builds, buildHistory, uploads, uploadLinks, address } = services;
  const buildOf = (c: RestContext): BuildRecord => {
    const template = templateOf(catalogue, c.var.caller, c.req.param('id') as string);
    const id = c.req.param('build') as string;
    const record = buildHistory.get(id);
    if (record?.template === template.id) return record;
    const version = template.versions.find((each) => each.id === id);
    if (version) return reply.recordOf(template, version);
    throw new StockadeError('not_found', `The build ${id.slice(0, 64)} was not found`);
  };

  app.post('/v3/templates', async (c) => {
    const { caller } = c.var;
    const { name, alias, tags, cpuCount, memoryMB, minFreeDiskMb } = await bodyOf(c, requestBody);
    const named = name ?? alias;
    if (!named) throw new StockadeError('invalid_argument', 'The template needs a name');
    const wish = wishOf(c);
    // A sandbox's disk begins empty, whatever its template holds.
    if (minFreeDiskMb)
      enforce(builds.termsFor(caller, wish).policy, { type: 'use', limits: { diskBytes: minFreeDiskMb * MiB } });
    const size = { cpus: cpuCount ?? undefined, memoryBytes: memoryMB ? memoryMB * MiB : undefined };
    const record = await builds.reserve(caller, { ...targetOf(caller.project, named, tags ?? []), ...size }, wish);
    const body = { ...reply.identity(templateOf(catalogue, caller, named)), buildID: record.id, tags: record.tags };
    return c.json(body satisfies Documented<'/v3/templates', 'post', 202>, 202);
  });
  app.get('/templates/:id/files/:hash', async (c) => {
    const { caller } = c.var;
    const { id: template, builtIn } = templateOf(catalogue, caller, c.req.param('id'));
    if (builtIn) throw new StockadeError('denied', `The template "${template}" is built in, and takes no files`);
    const hash = parseInput(uploadHash, c.req.param('hash'), 'The hash');
    const present = await uploads.cache.use(caller.project, hash, template);
    const url = `${address.urlFor(c.env.incoming)}${UPLOAD_PATH}?secret=${uploadLinks.issue({ issuer: caller, template, hash })}`;
    return c.json({ present, url } satisfies Documented<'/templates/{templateID}/files/{hash}', 'get', 201>, 201);
  });
  app.post('/v2/templates/:id/builds/:build', async (c) => {
    const body = await bodyOf(c, e2bBuild, MAX_PLAN_BYTES);
    builds.start(c.var.caller, buildOf(c), {
      ...wishOf(c),
      plan: planOf(body),
      dialect: 'e2b',
      login: body.fromImageRegistry ?? undefined,
      force: body.force ?? false,
      startCommand: body.startCmd ?? undefined,
      readyCommand: body.readyCmd ?? undefined,
    });
    return c.body(null, 202, { 'Content-Length': '0' });
  });
  app.get('/templates/:id/builds/:build/status', async (c) => {
    const { logsOffset, limit, level } = queryOf(c, statusQuery);
    const record = buildOf(c);
    // The status is read first, so that one which is final comes with the whole log.
    const { id: buildID, template: templateID = '', status } = record;
    const report = await builds.report(record);
    const logEntries = atLeast(level, report)
      .slice(logsOffset, logsOffset + limit)
      .map((entry) => reply.logEntry(entry, report));
    const reason = status === 'error' ? reply.reason(report) : undefined;
    const body = { templateID, buildID, status, logs: [], logEntries, reason };
    return c.json(body satisfies Documented<'/templates/{templateID}/builds/{buildID}/status', 'get', 200>);
  });
  app.get('/templates/:id/builds/:build/logs', async (c) => {
    const { cursor, direction, limit, level } = queryOf(c, logsQuery);
    const report = await builds.report(buildOf(c));
    const all = atLeast(level, report);
    const found =
      direction === 'forward'
        ? all.filter(({ atMs }) => atMs >= (cursor ?? 0))
        : all.filter(({ atMs }) => atMs <= (cursor ?? Infinity)).reverse();
    const logs = found.slice(0, limit).map((entry) => reply.logEntry(entry, report));
    return c.json({ logs } satisfies Documented<'/templates/{templateID}/builds/{buildID}/logs', 'get', 200>);
  });
}

/** These come before the check of the API key, and authorise themselves. */
export function addUploadRoutes(
  app: Hono<RestEnv>,
  { catalogue, buildLeftovers, uploads, uploadLinks }: Services,
): void {
  app.put(UPLOAD_PATH, async (c) => {
    const { incoming } = c.env;
    const { issuer, template, hash } = uploadLinks.present(c.req.query('secret') ?? '');
    c.set('caller', issuer);
    templateOf(catalogue, issuer, template);
    const declaredBytes = Number(incoming.headers['content-length'] ?? 0);
    await uploads.put(issuer.project, hash, bodyChunks(incoming), { template, declaredBytes });
    if (!catalogue.find(issuer.project, template)) await buildLeftovers.collect();
    return c.body(null, 204);
  });
}
