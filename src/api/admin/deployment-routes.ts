import { z } from 'zod';
import type { Deployment } from '../../core/deployment-api.ts';
import { deploymentLabel } from '../../core/deployment-names.ts';
import { StockadeError } from '../../core/errors.ts';
import { send } from '../../core/frame-stream.ts';
import { jsonFrame } from '../../core/frames.ts';
import { hangUpSignal } from '../../core/request-body.ts';
import type { HostedDeployment } from '../../deployments/hosted-deployment.ts';
import type { Watcher } from '../../deployments/parts.ts';
import { deploymentSite } from '../previews/deployment-site.ts';
import { linkPath, makeLink } from '../previews/links.ts';
import { mayPreview } from '../previews/permission.ts';
import type { RestContext } from '../rest-context.ts';
import type { Services } from '../services.ts';
import { watched } from './deployment-progress.ts';
import { deploymentSchema, deployOrder, detailsSchema } from './deployment-schemas.ts';
import { beginFrames } from './frame-reply.ts';
import { linkSchema } from './preview-routes.ts';
import { type Route, route } from './route.ts';

const DROPPED = jsonFrame('message', { type: 'dropped', message: 'Earlier output has been dropped from the log' });
const WITH_PROGRESS = 'With `progress`, the reply is frames of output and notices. Hanging up cancels it';

function deploymentJson(services: Services, c: RestContext, deployment: HostedDeployment): Deployment {
  const { address } = services;
  const { name, project } = deployment.record;
  const { guarded, port, hostFor } = deploymentSite(services, deployment);
  const { protocol } = new URL(address.urlFor(c.env.incoming));
  return {
    ...deployment.status,
    url: address.hasPreviewDomain ? `${protocol}//${hostFor(c.env.incoming)}` : null,
    label: deploymentLabel(name, project),
    access: mayPreview(guarded, port, false) ? 'public' : mayPreview(guarded, port, true) ? 'token' : 'none',
  };
}

const CHANGE = {
  method: 'post',
  query: z.strictObject({ progress: z.stringbool().default(false) }),
  reply: deploymentSchema,
  frames: 'reply',
} as const;

function changing(
  { services, query, c }: { services: Services; query: { progress: boolean }; c: RestContext },
  change: (watcher: Watcher) => Promise<HostedDeployment>,
): Promise<Deployment> {
  return watched(c.env.outgoing, query.progress, async (watcher) => deploymentJson(services, c, await change(watcher)));
}

const tokenSchema = z.object({ token: z.string() });

export const DEPLOYMENT_ROUTES: Route[] = [
  route({
    ...CHANGE,
    path: '/deployments',
    summary: `Make a deployment, or its next version, and answer when that serves. ${WITH_PROGRESS}`,
    body: deployOrder,
    handle: (input) =>
      changing(input, async (watcher) => {
        const { services, caller } = input;
        const { directory, ...wish } = input.body;
        if (!directory) return services.deployments.deploy(caller, wish, watcher);
        const { deployDirectory } = await import('../../deployments/from-directory.ts');
        return deployDirectory(services, caller, { ...wish, directory }, watcher);
      }),
  }),
  route({
    ...CHANGE,
    path: '/deployments/{id}/rollback',
    summary: `Go back to a version (default: the one before). ${WITH_PROGRESS}`,
    body: z.strictObject({ version: z.int().positive().optional() }),
    handle: (input) =>
      changing(input, (watcher) =>
        input.services.deployments.rollback(input.caller, input.id, input.body.version, watcher),
      ),
  }),
  route({
    ...CHANGE,
    path: '/deployments/{id}/restart',
    summary: `Replace the sandbox with a new one of the same version. ${WITH_PROGRESS}`,
    handle: (input) =>
      changing(input, (watcher) => input.services.deployments.restart(input.caller, input.id, watcher)),
  }),
  route({
    method: 'get',
    path: '/deployments',
    summary: "List the project's deployments",
    reply: z.array(deploymentSchema),
    handle: ({ services, caller, c }) =>
      services.deployments.list(caller).map((each) => deploymentJson(services, c, each)),
  }),
  route({
    method: 'get',
    path: '/deployments/{id}',
    summary: 'Describe a deployment, which goes by its name, and its versions',
    reply: detailsSchema,
    handle({ services, caller, id, c }) {
      const deployment = services.deployments.get(caller, id);
      return { ...deploymentJson(services, c, deployment), versions: deployment.versions };
    },
  }),
  route({
    method: 'delete',
    path: '/deployments/{id}',
    summary: 'Delete a deployment with its versions and its log. Its volumes stay',
    handle: ({ services, caller, id }) => services.deployments.remove(caller, id),
  }),
  route({
    method: 'get',
    path: '/deployments/{id}/logs',
    summary: "Read a deployment's output and notices from a position, or from that far before the end",
    query: z.strictObject({ from: z.coerce.number().int().default(0), follow: z.stringbool().default(false) }),
    frames: 'reply',
    async handle({ services, caller, id, query, c }) {
      const response = c.env.outgoing;
      const excerpts = services.deployments.get(caller, id).logs({ ...query, signal: hangUpSignal(response) });
      beginFrames(response);
      try {
        for await (const { frames, position, skipped } of excerpts)
          await send(
            response,
            Buffer.concat([...(skipped ? [DROPPED] : []), frames, jsonFrame('message', { position })]),
          );
        response.end(jsonFrame('done', {}));
      } catch (error) {
        response.end(jsonFrame('error', StockadeError.from(error)));
      }
    },
  }),
  route({
    method: 'get',
    path: '/deployments/{id}/token',
    summary: 'Give the token that lets a request in, as E2B-Traffic-Access-Token',
    reply: tokenSchema,
    handle: ({ services, caller, id }) => ({ token: services.deployments.get(caller, id).record.token }),
  }),
  route({
    method: 'post',
    path: '/deployments/{id}/token',
    summary: 'Replace the token. That ends all links, cookies and connections that rest on the old one',
    reply: tokenSchema,
    handle: async ({ services, caller, id }) => ({
      token: (await services.deployments.rotateToken(caller, id)).record.token,
    }),
  }),
  route({
    method: 'post',
    path: '/deployments/{id}/links',
    summary: 'Make a link that lets one browser in. It works once',
    body: z.strictObject({ path: linkPath.optional() }),
    status: 201,
    reply: linkSchema,
    handle: ({ services, caller, id, body, c }) =>
      makeLink(
        services,
        c.env.incoming,
        deploymentSite(services, services.deployments.get(caller, id)),
        caller,
        body.path,
      ),
  }),
];
