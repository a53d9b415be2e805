import { z } from 'zod';
import { requireOperator } from '../../access/caller.ts';
import { keyJson, keySchema } from './access-routes.ts';
import { type Route, route } from './route.ts';

export const SERVER_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/server',
    summary: 'Describe the server, its warm pools and the key that asks',
    reply: z.object({
      version: z.string(),
      exitsWhenIdle: z.boolean(),
      pools: z.array(z.object({ policy: z.string(), size: z.int(), ready: z.int() })),
      key: keySchema,
    }),
    async handle({ services: { server }, caller }) {
      return {
        version: server.version,
        exitsWhenIdle: server.exitsWhenIdle,
        pools: (await server.status()).pools,
        key: keyJson(caller),
      };
    },
  }),
  route({
    method: 'post',
    path: '/server/stop',
    summary: 'Stop the server. Sandboxes run on until their deadlines, unless they are killed first',
    body: z.strictObject({ killSandboxes: z.boolean().default(false) }),
    reply: z.object({ sandboxes: z.int() }),
    handle({ services: { server, sandboxes }, caller, body, c }) {
      requireOperator(caller);
      c.env.outgoing.once('close', () => server.stop(caller.id, body.killSandboxes));
      return { sandboxes: body.killSandboxes ? 0 : sandboxes.all().length };
    },
  }),
];
