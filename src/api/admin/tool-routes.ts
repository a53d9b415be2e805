import { z } from 'zod';
import { type Caller, requireOperator } from '../../access/caller.ts';
import { TOOL_STATES } from '../../broker/tools/catalogue.ts';
import type { Review } from '../../broker/tools/review.ts';
import { digest } from './approval-routes.ts';
import { type Route, route } from './route.ts';

/** What `compose` adds to the services. */
export interface ToolServices {
  toolReview(): Promise<Review>;
}

const toolSchema = z.object({
  id: z.string(),
  agentName: z.string().nullable(),
  state: z.enum(TOOL_STATES),
  problem: z.string().nullable(),
  policies: z.array(z.string()),
});

/** Tools are the whole server's, as the config is. */
function reviewFor(caller: Caller, services: ToolServices): Promise<Review> {
  requireOperator(caller);
  return services.toolReview();
}

export const TOOL_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/tools',
    summary: 'Ask each registered server for its tools, and list them',
    reply: z.array(toolSchema),
    handle: async ({ services, caller }) => (await reviewFor(caller, services)).list(),
  }),
  route({
    method: 'get',
    path: '/tools/{id}',
    summary: "Read what is pinned and what is offered, of a tool or of all a server's tools",
    reply: z.object({
      tools: z.array(toolSchema.extend({ pinned: z.unknown(), offered: z.unknown() })),
      digest: z.string().nullable(),
    }),
    handle: async ({ services, caller, id }) => (await reviewFor(caller, services)).show(id),
  }),
  route({
    method: 'post',
    path: '/tools/{id}/accept',
    summary: 'Pin what is changed or new, if it still has the digest that was read',
    body: z.strictObject({ digest }),
    reply: z.object({ accepted: z.array(z.string()) }),
    handle: async ({ services, caller, id, body }) => ({
      accepted: await (await reviewFor(caller, services)).accept(caller.id, id, body.digest),
    }),
  }),
];
