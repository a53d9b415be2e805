import { z } from 'zod';
import { adminScope, requireOperator, requireRole } from '../../access/caller.ts';
import type { Environment } from '../../catalogue/template.ts';
import { WORKLOAD_TEMPLATES } from '../../core/workload-templates.ts';
import { progressOf } from '../../setup/build-progress.ts';
import { reference } from '../../templates/references.ts';
import { isoTime } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { type Route, route, time } from './route.ts';

const ANSWER_WITHIN_MS = 250;

const progressSchema = z.object({ template: z.string(), percent: z.int(), detail: z.string() });

const firstBuildSchema = z.object({ built: z.boolean(), progress: progressSchema.optional() });

const imagesSchema = z.object({
  builtAt: time,
  current: z.array(z.object({ id: z.string(), image: z.string(), builtAt: time })),
  unbuilt: z.array(z.object({ id: z.string(), progress: progressSchema.optional() })),
  outdated: z.array(
    z.object({
      kind: z.enum(['template', 'snapshot', 'sandbox']),
      id: z.string(),
      project: z.string(),
      image: z.string(),
    }),
  ),
});

export type ImagesJson = z.infer<typeof imagesSchema>;
export type FirstBuildJson = z.infer<typeof firstBuildSchema>;
type Outdated = ImagesJson['outdated'][number];

function imagesJson({ builtIns, catalogue, sandboxes }: Services, scope: string | undefined): ImagesJson {
  const current = [...builtIns.current()].map(([id, image]) => ({
    id,
    image,
    builtAt: isoTime(builtIns.builtAtMs(id)),
  }));
  const unbuilt = WORKLOAD_TEMPLATES.filter((name) => !current.some(({ id }) => id === name));
  const ifOutdated = (thing: Omit<Outdated, 'image'>, { image: { base } }: Environment): Outdated[] =>
    base === undefined || current.some(({ image }) => image === base) ? [] : [{ ...thing, image: base }];
  const stored = catalogue
    .all()
    .flatMap(({ id, name = id, project, versions }) =>
      versions.flatMap(({ tags, snapshot, environment }) =>
        tags.flatMap((tag) =>
          ifOutdated({ kind: snapshot ? 'snapshot' : 'template', id: `${name}:${tag}`, project }, environment),
        ),
      ),
    );
  const live = [
    ...sandboxes.records(scope === undefined ? sandboxes.index.all() : sandboxes.index.ofProject(scope), () => true),
  ]
    .filter(({ purpose }) => !purpose)
    .flatMap(({ id, project, environment }) => ifOutdated({ kind: 'sandbox', id, project }, environment));
  return {
    builtAt: isoTime(builtIns.builtAtMs('base')),
    current,
    unbuilt: unbuilt.map((id) => ({ id, progress: progressOf(id) })),
    outdated: [...stored, ...live].filter(({ project }) => scope === undefined || project === scope),
  };
}

export const IMAGE_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/images',
    summary: 'Describe the built-in images, and list what is still on an older one',
    reply: imagesSchema,
    handle: ({ services, caller }) => imagesJson(services, adminScope(caller)),
  }),
  route({
    method: 'post',
    path: '/images/builds',
    summary:
      'Have the image of a built-in template built, unless it is, and say how far that has come. Ask again until it is built',
    body: z.strictObject({ template: reference }),
    reply: firstBuildSchema,
    async handle({ services: { catalogue }, caller, body: { template }, c }) {
      requireRole(caller, 'runner', 'admin');
      const built = await catalogue.untilBuilt(caller, template, {
        signal: c.req.raw.signal,
        waitMs: ANSWER_WITHIN_MS,
      });
      const unbuilt = catalogue.unbuilt(caller.project, template);
      return { built, progress: unbuilt && progressOf(unbuilt) };
    },
  }),
  route({
    method: 'post',
    path: '/images/reload',
    summary: "Take up the host's current built-in images now. It answers when no warm slot has an older one",
    reply: imagesSchema,
    async handle({ services, caller }) {
      requireOperator(caller);
      await services.builtIns.look();
      return imagesJson(services, undefined);
    },
  }),
];
