import { hasPort } from './destination.ts';
import type { NetworkTerms, Rule } from './network.ts';
import type { Policy } from './policy.ts';
import { readsRequests } from './rule-index.ts';
import type { Standing } from './standing.ts';
import { allowLine, describePorts } from './wording.ts';

/** A decision about a guest's traffic, before it is put into a sentence. */
export interface Ruling extends NetworkTerms {
  verdict: Rule['verdict'];
  rule: string;
  why?: string;
}

export const SEALED = 'is a link-local or cloud metadata address, which only a rule with "via" leads to';

export const denial = (rule: string, why: string, suggestion?: string): Ruling => ({
  verdict: 'deny',
  rule,
  why,
  ...(suggestion && { suggestion }),
});

export const deniedBy = ({ label }: Rule): Ruling =>
  denial(label, `the rule ${label} denies it, and a deny always wins`);

export const narrowedBy = ({ label }: Rule): Ruling =>
  denial(label, `the sandbox's own ${label} closes it, and its allowOut does not name it`);

export const deniesWholly = (rule: Rule): boolean => rule.verdict === 'deny' && !readsRequests(rule);

/** The denial, by the operator or the caller, of everything on a port. */
export function closure({ bundles, narrowed }: Standing, port: number): Ruling | undefined {
  const denied = bundles.find(({ rule, ports }) => deniesWholly(rule) && hasPort(ports, port));
  if (denied) return deniedBy(denied.rule);
  const closed = narrowed.find(({ ports }) => hasPort(ports, port));
  return closed && narrowedBy(closed.rule);
}

export const asksUnmatched = (policy: Policy, { space }: Standing): boolean =>
  policy.unmatched === 'ask' && space === 'public';

/** For a port that no rule grants. */
export function ungranted({ host, space, bundles }: Standing, port?: number, line = allowLine(host, port)): Ruling {
  if (space === 'sealed') return denial('reserved', `${host} ${SEALED}`);
  const grants = bundles.filter(({ rule, ports }) => rule.verdict !== 'deny' && ports.length > 0);
  if (grants.length > 0) return denial('unmatched', describePorts(grants), line);
  if (space === 'private') return denial('reserved', `${host} is a private or reserved address`, line);
  return denial('unmatched', 'no rule allows this host', line);
}
