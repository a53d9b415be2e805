import { z } from 'zod';
import type { JsonObject } from '../core/json-shape.ts';
import { type Condition, conditionsSchema, fitOf } from './argument-conditions.ts';
import { section } from './fields.ts';
import type { Decision, Policy } from './policy.ts';
import { matchesWildcard } from './wildcard.ts';
import { quoted, shown } from './wording.ts';

export interface ToolRule {
  verdict: Decision['verdict'];
  label: string;
  /** `server.tool`, in which `*` stands for any text. */
  pattern: string;
  where: Condition[];
}

export type ToolRules = ToolRule[];

/** Without `arguments`, it asks whether the tool may be seen, as it may if some call of it could pass. */
export type ToolAction = { type: 'call-tool'; tool: string; arguments?: JsonObject };

const MAX_RULES = 1000;
const PATTERN_ERROR = 'expected a tool as server.tool, in which "*" stands for any text, such as "tickets.*"';

const pattern = z
  .string({ error: PATTERN_ERROR })
  .regex(/^(\*|[a-z\d*-]{1,24}\.[!-~]{1,128})$/i, { error: PATTERN_ERROR })
  .transform((text) => text.replace(/^[^.]+/, (server) => server.toLowerCase()));

const rules = z
  .array(
    z.preprocess(
      (input) => (typeof input === 'string' ? { tool: input } : input),
      section({ tool: pattern, where: conditionsSchema.default([]) }),
    ),
    { error: 'expected a list, such as [tickets.search]' },
  )
  .max(MAX_RULES, { error: `expected at most ${MAX_RULES} rules` })
  .nullish();

/** It gives undefined if it grants nothing. */
export const toolsSchema = z
  .preprocess(
    (input) => (Array.isArray(input) && input.length === 0 ? {} : input),
    section({ allow: rules, ask: rules, deny: rules }),
  )
  .transform((lists): ToolRules | undefined => {
    const all = (['deny', 'ask', 'allow'] as const).flatMap((verdict) =>
      (lists[verdict] ?? []).map(({ tool, where }, index) => ({
        verdict,
        label: `tools.${verdict}[${index}]`,
        pattern: tool,
        where,
      })),
    );
    return all.some(({ verdict }) => verdict !== 'deny') ? all : undefined;
  });

/** Whether it is worth asking this server for its tools. */
export function mayGrantToolsOf({ tools = [] }: Policy, server: string): boolean {
  return tools.some(
    (rule) => rule.verdict !== 'deny' && matchesWildcard(rule.pattern.split('.', 1)[0] as string, server),
  );
}

/** The server's part is matched by itself, so that a `*` in it cannot reach into the tool's. */
function names(pattern: string, tool: string): boolean {
  const halves = (text: string): string[] => text.split(/\.(.*)/s);
  const [[server = '', name = '*'], [itsServer = '', itsName = '']] = [halves(pattern), halves(tool)];
  return matchesWildcard(server, itsServer) && matchesWildcard(name, itsName);
}

/** The order of rules never matters: `deny` beats `ask`, which beats `allow`. No reason quotes an argument's value. */
export function decideTool({ name: policy, tools = [] }: Policy, { tool, arguments: given }: ToolAction): Decision {
  const unmet = ({ where }: ToolRule): Condition | undefined =>
    given && where.find((condition) => !['yes', 'absent'].includes(fitOf(given, condition)));
  const restricts = (rule: ToolRule): boolean =>
    names(rule.pattern.toLowerCase(), tool.toLowerCase()) &&
    rule.where.every((condition) => given && ['yes', 'unclear'].includes(fitOf(given, condition)));
  const subject = `the tool ${shown(tool)}`;
  const deny = (rule: string, reason: string): Decision => ({ verdict: 'deny', policy, rule, reason });

  const denial = tools.find((rule) => rule.verdict === 'deny' && restricts(rule));
  if (denial) {
    const terms = denial.where.map(describe).join(' and ');
    const when = terms && ` unless the arguments are given, and clearly differ from ${terms}`;
    return deny(denial.label, `The rule ${denial.label} of policy "${policy}" denies ${subject}${when}`);
  }
  const grants = tools.filter((rule) => rule.verdict !== 'deny' && names(rule.pattern, tool));
  const met = grants.find((rule) => !unmet(rule));
  if (met) {
    const { verdict, label } = tools.find((rule) => rule.verdict === 'ask' && restricts(rule)) ?? met;
    return {
      verdict,
      policy,
      rule: label,
      reason: `It may call ${subject}${verdict === 'ask' ? ' with approval' : ''}`,
    };
  }
  const line = `To permit it, add:  tools: { allow: [${/^[\w.-]{1,160}$/.test(tool) ? tool : shown(tool)}] }`;
  const [nearest] = grants;
  if (!nearest) return deny('tools', `Policy "${policy}" does not allow ${subject}. ${line}`);
  const needed = describe(unmet(nearest) as Condition);
  return deny(nearest.label, `Policy "${policy}" allows ${subject} only where ${needed}. ${line}`);
}

function describe({ argument, ...parts }: Condition): string {
  const text = JSON.stringify(parts);
  return `${quoted(argument)}: ${text.length > 300 ? `${text.slice(0, 300)}...` : text}`;
}
