import type { Hono } from 'hono';
import { choosePolicy } from '../../access/policy-choice.ts';
import { BUILT_IN_TEMPLATES } from '../../config/config.ts';
import { StockadeError } from '../../core/errors.ts';
import type { Limits } from '../../policy/policy.ts';
import type { RestEnv } from '../rest-context.ts';
import { isoTime } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { type Documented, ENVD_VERSION, resources, type Schemas } from './replies.ts';

function template(name: string, limits: Limits, sinceMs: number): Schemas['Template'] {
  return {
    ...resources(limits),
    templateID: name,
    // The Python client parses this as a UUID. Built-in templates have no builds.
    buildID: '00000000-0000-0000-0000-000000000000',
    names: [name],
    aliases: [name],
    public: true,
    envdVersion: ENVD_VERSION,
    buildStatus: 'ready',
    buildCount: 0,
    spawnCount: 0,
    createdAt: isoTime(sinceMs),
    updatedAt: isoTime(sinceMs),
    lastSpawnedAt: null,
    createdBy: null,
  };
}

export function addTemplateRoutes(app: Hono<RestEnv>, { config, projects, server }: Services): void {
  app.on('GET', ['/templates', '/v2/templates'], (c) => {
    const { limits } = choosePolicy(config.current, projects.get(c.var.caller.project), c.var.caller, undefined);
    const templates = BUILT_IN_TEMPLATES.map((name) => template(name, limits, server.startedAtMs));
    return c.json(templates satisfies Documented<'/templates', 'get', 200>);
  });
  app.get('/templates/aliases/:id', (c) => {
    if (!BUILT_IN_TEMPLATES.includes(c.req.param('id')))
      throw new StockadeError('not_found', 'The template was not found');
    return c.json({ templateID: c.req.param('id'), public: true } satisfies Documented<
      '/templates/aliases/{alias}',
      'get',
      200
    >);
  });
}

/** These come before the check of the API key, and authorise themselves. */
export function addUploadRoutes(_app: Hono<RestEnv>, _services: Services): void {}
