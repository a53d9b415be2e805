import { z } from 'zod';
import { mayPick, requireRole } from '../../access/caller.ts';
import { defaultPolicyOf } from '../../access/policy-choice.ts';
import { isOperator } from '../../core/roles.ts';
import { formatDestination } from '../../policy/destination.ts';
import type { Rule } from '../../policy/network.ts';
import type { Policy } from '../../policy/policy.ts';
import { type Route, route } from '../admin/route.ts';
import { sandboxSchema } from '../admin/sandbox-routes.ts';

const verdict = z.enum(['allow', 'ask', 'deny']);
const words = z.array(z.string());
const ruleSchema = z.object({
  id: z.string().describe('How decisions name it'),
  verdict,
  kind: z.enum(['network', 'model', 'tool']),
  target: z.string(),
  conditions: words,
});

const policySchema = sandboxSchema.pick({ id: true, tier: true, limits: true }).extend({
  isDefault: z.boolean(),
  mayUse: z.boolean(),
  filesystem: z.object({ root: z.string(), sudo: z.boolean() }),
  previews: z.string(),
  deploy: verdict,
  unmatched: verdict,
  callerMayAllow: words,
  budget: z.object({ usd: z.number().optional(), tokens: z.number().optional() }).optional(),
  rules: z.array(ruleSchema),
});

export type PolicyJson = z.infer<typeof policySchema>;
type RuleJson = z.infer<typeof ruleSchema>;

function networkRule(rule: Rule): RuleJson {
  const { label: id, verdict, methods = [], paths = [], credential } = rule;
  // A preset's rules name the host's own registries.
  if (id.startsWith('preset:')) return { id, verdict: 'allow', kind: 'network', target: id, conditions: ['downloads'] };
  const adds = credential ? ['secret' in credential ? `adds the secret ${credential.secret}` : 'adds a token'] : [];
  return { id, verdict, kind: 'network', target: formatDestination(rule), conditions: [...methods, ...paths, ...adds] };
}

function rulesOf({ network, models, tools = [] }: Policy): RuleJson[] {
  return [
    ...new Map(network.map((rule) => [rule.label, networkRule(rule)])).values(),
    ...(models?.allow ?? []).map(
      (target, at): RuleJson => ({
        id: `models.allow[${at}]`,
        verdict: 'allow',
        kind: 'model',
        target,
        conditions: [],
      }),
    ),
    ...tools.map(({ label: id, verdict, pattern: target, where }): RuleJson => {
      return { id, verdict, kind: 'tool', target, conditions: where.length > 0 ? ['with some arguments'] : [] };
    }),
  ];
}

export const POLICY_LIST_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/policies',
    summary: 'List the policies that this key may use, or for an operator all',
    reply: z.array(policySchema),
    handle({ services: { config, projects }, caller }) {
      requireRole(caller, 'runner', 'admin');
      const usual = defaultPolicyOf(config.current, projects.get(caller.project), caller);
      const all = config.current.policies.map((policy) => {
        const { name: id, tier, limits, filesystem, previews, deploy, unmatched, callerMayAllow, models } = policy;
        return {
          ...{ id, isDefault: id === usual, mayUse: id === usual || mayPick(caller, id) },
          ...{ tier, limits, filesystem, previews, deploy, unmatched, callerMayAllow },
          budget: models?.budget,
          rules: rulesOf(policy),
        };
      });
      return all.filter(({ mayUse }) => mayUse || isOperator(caller));
    },
  }),
];
