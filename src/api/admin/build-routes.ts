import { z } from 'zod';
import { requireRole } from '../../access/caller.ts';
import type { Environment, Template } from '../../catalogue/template.ts';
import { StockadeError } from '../../core/errors.ts';
import { bytesFrame, jsonFrame } from '../../core/frames.ts';
import { parseInput } from '../../core/parse.ts';
import { bodyChunks, hangUpSignal } from '../../core/request-body.ts';
import { cpus, MIN_MEMORY_BYTES } from '../../policy/schema.ts';
import { destinations } from '../../sandboxes/network-request.ts';
import type { BuildHistory } from '../../templates/build-history.ts';
import type { LogEntry, StepHeading } from '../../templates/build-log.ts';
import type { Builds } from '../../templates/builds.ts';
import type { Leftovers } from '../../templates/leftovers.ts';
import { ARCHITECTURE } from '../../templates/oci/platform.ts';
import { MAX_PLAN_BYTES, planSchema, uploadHash, word } from '../../templates/plan-schema.ts';
import { isSnapshot, reference, tagList, targetOf } from '../../templates/references.ts';
import type { UploadLinks } from '../../templates/upload-links.ts';
import type { Uploads } from '../../templates/uploads.ts';
import { isoTime } from '../rest-context.ts';
import { beginFrames } from './frame-reply.ts';
import { type Route, route, time } from './route.ts';

/** What `compose` adds to the services. */
export interface BuildServices {
  builds: Builds;
  buildHistory: BuildHistory;
  buildLeftovers: Leftovers;
  uploads: Uploads;
  uploadLinks: UploadLinks;
}

const buildBody = z.strictObject({
  plan: planSchema,
  name: reference.optional(),
  tags: tagList.optional(),
  policy: z.string().max(256).optional(),
  allowOut: destinations.optional(),
  force: z.boolean().optional(),
  pull: z.boolean().optional(),
  startCommand: word.optional(),
  readyCommand: word.optional(),
  cpus: cpus.optional(),
  memoryBytes: z.int().min(MIN_MEMORY_BYTES).optional(),
});

const templateSchema = z.object({
  id: z.string(),
  name: z.string().optional(),
  builtIn: z.boolean(),
  createdAt: time,
  versions: z.array(
    z.object({
      id: z.string(),
      tags: z.array(z.string()),
      createdAt: time,
      usedAt: time,
      layers: z.int(),
      origins: z.array(z.string()),
      startCommand: z.string().optional(),
    }),
  ),
});

export type BuildRequestBody = z.output<typeof buildBody>;
export type TemplateJson = z.output<typeof templateSchema>;
export type BuildMessage = ({ type: 'step' } & StepHeading) | { type: 'note'; level: 'info' | 'warn'; message: string };

export interface BuildDone extends Pick<Environment, 'entrypoint' | 'cmd' | 'user' | 'workdir'> {
  /** The template's. */
  id: string;
  name?: string;
  buildId: string;
  tags: string[];
  /** Names this very version, wherever its tags move. */
  reference: string;
  steps: number;
  cached: number;
  durationMs: number;
}

function templateJson({ id, name, builtIn, createdAtMs, versions }: Template): TemplateJson {
  return {
    ...{ id, name, builtIn: builtIn ?? false, createdAt: isoTime(createdAtMs) },
    versions: versions.map(({ id, tags, createdAtMs, usedAtMs, environment: { image, origins, startCommand } }) => ({
      ...{ id, tags, createdAt: isoTime(createdAtMs), usedAt: isoTime(usedAtMs) },
      ...{ layers: image.layers.length, origins, startCommand },
    })),
  };
}

function frameOf({ atMs: _, step: __, ...entry }: LogEntry): Buffer {
  if (entry.type === 'output') return bytesFrame(entry.kind, Buffer.from(`${entry.message}\n`));
  return jsonFrame('message', entry satisfies BuildMessage);
}

export const BUILD_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/builder',
    summary: 'Say what a client must know to make a plan',
    reply: z.object({ architecture: z.string(), maxUploadBytes: z.int() }),
    handle({ services: { config }, caller }) {
      requireRole(caller, 'runner', 'admin');
      return { architecture: ARCHITECTURE, maxUploadBytes: config.current.build.maxUploadBytes };
    },
  }),
  route({
    method: 'post',
    path: '/missing-uploads',
    summary: 'Say which of these uploads the project lacks',
    body: z.strictObject({ hashes: z.array(uploadHash).max(1000) }),
    reply: z.object({ missing: z.array(z.string()) }),
    async handle({ services: { uploads }, caller, body }) {
      requireRole(caller, 'runner', 'admin');
      const missing = [];
      for (const hash of new Set(body.hashes)) if (!(await uploads.cache.use(caller.project, hash))) missing.push(hash);
      return { missing };
    },
  }),
  route({
    method: 'put',
    path: '/uploads/{id}',
    summary: 'Store the body, a tar, under a hash of 64 hex digits by which a plan can name it',
    async handle({ services: { uploads }, caller, id, c: { env } }) {
      requireRole(caller, 'runner', 'admin');
      const declaredBytes = Number(env.incoming.headers['content-length'] ?? 0);
      await uploads.put(caller.project, parseInput(uploadHash, id, 'The hash'), bodyChunks(env.incoming), {
        declaredBytes,
      });
    },
  }),
  route({
    method: 'post',
    path: '/builds',
    summary: 'Build a template from a plan. The frames are its log, and hanging up cancels it',
    body: buildBody,
    maxBodyBytes: MAX_PLAN_BYTES,
    frames: 'reply',
    async handle({ services: { builds }, caller, body, c }) {
      const response = c.env.outgoing;
      const { name, tags, cpus, memoryBytes, ...order } = body;
      const reserved = await builds.reserve(
        caller,
        { ...targetOf(caller.project, name, tags), cpus, memoryBytes },
        order,
      );
      const { log, result } = builds.start(caller, reserved, { ...order, dialect: 'docker' }, hangUpSignal(response));
      beginFrames(response).flushHeaders();
      // The log's own limit bounds what a slow reader leaves waiting.
      log.follow((entry) => response.write(frameOf(entry)));
      try {
        const { template, version } = await result;
        const { entrypoint, cmd, user, workdir } = version.environment;
        const steps = log.entries.filter((entry) => entry.type === 'step');
        const done: BuildDone = {
          ...{ id: template.id, name: template.name, buildId: version.id, tags: version.tags },
          ...{ reference: `${template.name ?? template.id}:${version.id}`, entrypoint, cmd, user, workdir },
          steps: steps.length,
          cached: steps.filter(({ cached }) => cached).length,
          durationMs: Date.now() - reserved.createdAtMs,
        };
        response.end(jsonFrame('done', done));
      } catch (error) {
        response.end(jsonFrame('error', StockadeError.from(error)));
      }
    },
  }),
  route({
    method: 'get',
    path: '/templates',
    summary: "List the project's templates and the built-in ones",
    reply: z.array(templateSchema),
    handle({ services: { catalogue }, caller }) {
      requireRole(caller, 'runner', 'admin');
      const built = catalogue.list(caller.project).filter(({ builtIn, versions }) => builtIn || versions.length > 0);
      return built.filter((template) => !isSnapshot(template)).map(templateJson);
    },
  }),
  route({
    method: 'post',
    path: '/template-tags',
    summary: 'Give tags to the version that `target` names, taking them from any other of its template',
    body: z.strictObject({ target: reference, tags: tagList.min(1) }),
    status: 201,
    reply: z.object({ buildId: z.string(), tags: z.array(z.string()) }),
    async handle({ services: { catalogue }, caller, body: { target, tags } }) {
      requireRole(caller, 'runner', 'admin');
      const { version } = await catalogue.tag(caller, target, tags);
      return { buildId: version.id, tags };
    },
  }),
  route({
    method: 'delete',
    path: '/templates/{id}',
    summary: 'Delete a template with all that only it used, or one tag of it',
    handle: ({ services: { builds }, caller, id }) => builds.remove(caller, id),
  }),
];
