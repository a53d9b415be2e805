import { z } from 'zod';
import { requireRole } from '../../access/caller.ts';
import { isKeyless } from '../../config/providers-section.ts';
import { patternsFor } from '../../policy/model-rules.ts';
import { policyFor } from '../../sessions/first-sandbox.ts';
import { type Route, route } from './route.ts';

const grantsSchema = z.object({
  policy: z.string(),
  providers: z.array(z.object({ name: z.string(), api: z.enum(['openai', 'anthropic']), needsKey: z.boolean() })),
  tools: z.boolean(),
});

export type PolicyGrants = z.output<typeof grantsSchema>;

export const GRANT_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/session-grants',
    summary:
      "Say which providers a new session could call, for which it needs the caller's key, and whether it has tools",
    query: z.strictObject({ policy: z.string().max(256).optional() }),
    reply: grantsSchema,
    handle({ services, caller, query }) {
      requireRole(caller, 'runner', 'admin');
      const policy = policyFor(services, caller, query.policy, undefined);
      const providers = Object.entries(services.config.current.providers)
        .filter(([name]) => patternsFor(policy, name).length > 0)
        .map(([name, provider]) => ({
          name,
          api: provider.api,
          needsKey: policy.models?.keys === 'caller' || isKeyless(provider),
        }));
      return { policy: policy.name, providers, tools: policy.tools !== undefined };
    },
  }),
];
