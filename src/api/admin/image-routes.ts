import { z } from 'zod';
import { adminScope, requireOperator } from '../../access/caller.ts';
import type { Environment } from '../../catalogue/template.ts';
import type { Services } from '../services.ts';
import { type Route, route, time } from './route.ts';

const imagesSchema = z.object({
  builtAt: time,
  current: z.array(z.object({ id: z.string(), image: z.string() })),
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
type Outdated = ImagesJson['outdated'][number];

function imagesJson({ builtIns, catalogue, sandboxes }: Services, scope: string | undefined): ImagesJson {
  const current = [...builtIns.current()].map(([id, image]) => ({ id, image }));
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
  const live = sandboxes
    .records()
    .filter(({ purpose }) => !purpose)
    .flatMap(({ id, project, environment }) => ifOutdated({ kind: 'sandbox', id, project }, environment));
  return {
    builtAt: new Date(builtIns.builtAtMs).toISOString(),
    current,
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
