import type { Hono } from 'hono';
import { z } from 'zod';
import { requireRole } from '../../access/caller.ts';
import { choosePolicy } from '../../access/policy-choice.ts';
import { parseReference } from '../../catalogue/names.ts';
import type { Template } from '../../catalogue/template.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Limits } from '../../policy/policy.ts';
import type { BuildRecord } from '../../templates/build-history.ts';
import { isSnapshot, reference, tagList, templateOf } from '../../templates/references.ts';
import { bodyOf, queryOf, type RestContext, type RestEnv } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { listQuery, pageBy } from './listing.ts';
import type { Documented } from './replies.ts';
import { addTemplateBuildRoutes } from './template-build-routes.ts';
import * as reply from './template-replies.ts';

export { addUploadRoutes } from './template-build-routes.ts';

const pageQuery = z.object({ limit: listQuery.shape.limit, nextToken: listQuery.shape.nextToken });
const updateBody = z.strictObject({ public: z.boolean().nullish() });
const tagBody = z.strictObject({ target: reference, tags: tagList.min(1) });
const untagBody = z.strictObject({ name: reference, tags: tagList.min(1) });

type Dated = { id: string; createdAtMs: number };

/** It holds as a page token when others come and go. */
const position = ({ id, createdAtMs }: Dated): string =>
  String(Math.floor(createdAtMs)).padStart(15, '0') + id.replace(/\W/g, '').slice(0, 40);

const newestFirst = <T extends Dated>(all: T[]): T[] => all.toSorted((a, b) => (position(a) < position(b) ? 1 : -1));

function pageOf<T extends Dated>(c: RestContext, sorted: T[]): T[] {
  const { page, nextToken } = pageBy<T>(position, sorted, queryOf(c, pageQuery));
  if (nextToken) c.header('X-Next-Token', nextToken);
  return page;
}

export function addTemplateRoutes(app: Hono<RestEnv>, services: Services): void {
  const { config, projects, catalogue, builds, buildHistory } = services;
  const named = (c: RestContext): Template => templateOf(catalogue, c.var.caller, c.req.param('id') as string);
  const limitsOf = ({ var: { caller } }: RestContext): Limits =>
    choosePolicy(config.current, projects.get(caller.project), caller, undefined).limits;
  const buildsOf = (template: Template): BuildRecord[] => {
    const unrecorded = template.versions.filter(({ id }) => !buildHistory.get(id));
    return newestFirst([
      ...buildHistory.of(template.id),
      ...unrecorded.map((version) => reply.recordOf(template, version)),
    ]);
  };
  const list = (c: RestContext, select: (all: Template[]) => Template[]) => {
    requireRole(c.var.caller, 'runner', 'admin');
    const shown = catalogue.list(c.var.caller.project).filter((each) => each.name !== undefined && !isSnapshot(each));
    return select(newestFirst(shown)).map((template) => reply.listed(template, buildsOf(template), limitsOf(c)));
  };

  app.get('/templates', (c) => c.json(list(c, (all) => all) satisfies Documented<'/templates', 'get', 200>));
  app.get('/v2/templates', (c) =>
    c.json(list(c, (all) => pageOf(c, all)) satisfies Documented<'/v2/templates', 'get', 200>),
  );
  app.get('/templates/aliases/:id', (c) => {
    const template = named(c);
    // One whose builds have all failed does not exist, to a program that builds only what is missing.
    const [{ project }, asked] = [c.var.caller, c.req.param('id')];
    const needsVersion = parseReference(project, asked).tag !== undefined || template.versions.length === 0;
    if (needsVersion && !catalogue.unbuilt(project, asked)) catalogue.resolve(project, asked);
    const { templateID, public: isPublic } = reply.identity(template);
    return c.json({ templateID, public: isPublic } satisfies Documented<'/templates/aliases/{alias}', 'get', 200>);
  });
  app.post('/templates/tags', async (c) => {
    const { target, tags } = await bodyOf(c, tagBody);
    requireRole(c.var.caller, 'runner', 'admin');
    const { version } = await catalogue.tag(c.var.caller, target, tags);
    return c.json({ buildID: version.id, tags } satisfies Documented<'/templates/tags', 'post', 201>, 201);
  });
  app.delete('/templates/tags', async (c) => {
    const { name, tags } = await bodyOf(c, untagBody);
    await catalogue.untag(c.var.caller, templateOf(catalogue, c.var.caller, name).id, tags);
    return c.body(null, 204);
  });
  app.get('/templates/:id/tags', (c) =>
    c.json(reply.tags(named(c)) satisfies Documented<'/templates/{templateID}/tags', 'get', 200>),
  );
  app.get('/templates/:id', (c) => {
    const template = named(c);
    const all = buildsOf(template);
    return c.json(
      reply.detail(template, pageOf(c, all), all, limitsOf(c)) satisfies Documented<
        '/templates/{templateID}',
        'get',
        200
      >,
    );
  });
  app.on('PATCH', ['/templates/:id', '/v2/templates/:id'], async (c) => {
    const { public: wanted } = await bodyOf(c, updateBody);
    const { names, public: isPublic } = reply.identity(named(c));
    if ((wanted ?? isPublic) !== isPublic)
      throw new StockadeError(
        'unsupported',
        "Only the built-in templates are public: all others are their project's own",
      );
    return c.json({ names } satisfies Documented<'/v2/templates/{templateID}', 'patch', 200>);
  });
  app.delete('/templates/:id', async (c) => {
    await builds.remove(c.var.caller, c.req.param('id'));
    return c.body(null, 204);
  });
  addTemplateBuildRoutes(app, services);
}
