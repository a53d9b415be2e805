import { isAddress } from '../core/hostname.ts';
import type { NetworkAction, Rule } from './network.ts';
import { patternFor, readPattern, readTarget } from './path-readings.ts';
import type { Policy } from './policy.ts';
import { type Bundle, isPreset } from './rule-index.ts';
import { asksUnmatched, closure, denial, deniedBy, type Ruling, ungranted } from './ruling.ts';
import { onPort, type Standing } from './standing.ts';
import { allowLine, describeRequests, METHOD } from './wording.ts';

type Request = Extract<NetworkAction, { type: 'request' }>;

/** Servers answer HEAD with the code for GET, and an upgrade is a GET on the wire. */
function catchesMethod({ methods }: Rule, method: string): boolean {
  return !methods || methods.includes(method) || (['HEAD', 'WEBSOCKET'].includes(method) && methods.includes('GET'));
}

function grantsMethod(rule: Rule, { method, hasBody }: Request): boolean {
  if (rule.answer) return rule.methods?.includes(method) ?? true;
  if (rule.downloadOnly && (hasBody || !['GET', 'HEAD'].includes(method))) return false;
  // The reply to TRACE is the request, with its credential.
  return rule.methods?.includes(method) ?? !(rule.credential && method === 'TRACE');
}

export function decideRequest(policy: Policy, standing: Standing, request: Request): Ruling {
  const { port, method, target } = request;
  const closed = closure(standing, port);
  if (closed) return closed;
  if (!METHOD.test(method) || method === 'CONNECT') return denial('ambiguous', 'no rule can allow this method');
  const here = onPort(standing, port);
  const readings = here.some(({ paths }) => paths) ? readTarget(target) : [];
  if ('problem' in readings) {
    return denial(
      'ambiguous',
      `this host has rules for paths, which cannot safely judge a path that ${readings.problem}`,
    );
  }

  const surely = (bundles: Bundle[]): Rule[] => bundles.flatMap(({ rule, paths }) => paths?.surely(readings) ?? rule);
  const catching = (verdict: Rule['verdict']): Bundle[] =>
    here.filter(({ rule }) => rule.verdict === verdict && catchesMethod(rule, method));
  const possibly = (verdict: Rule['verdict']): Rule | undefined =>
    catching(verdict).flatMap(({ rule, paths }) => paths?.possibly(readings) ?? rule)[0];
  const denied = possibly('deny');
  if (denied) return deniedBy(denied);

  const grants = here.filter(({ rule }) => rule.verdict !== 'deny');
  const matches = surely(grants.filter(({ rule }) => grantsMethod(rule, request)));
  const asking = possibly('ask');
  if (matches[0]) return granted(standing, request, matches, asking);
  if (asksUnmatched(policy, standing) || surely(catching('ask')).length > 0)
    return granted(standing, request, [], asking);

  const path = patternFor(target);
  const line =
    'problem' in readPattern(path) ? undefined : allowLine(standing.host, port, { methods: [method], paths: [path] });
  return grants[0] ? denial('unmatched', describeRequests(grants, method), line) : ungranted(standing, port, line);
}

/** `matches` are the rules that cover the whole request. With none, only a person can allow it. */
function granted({ callerRule }: Standing, { host, tls }: Request, matches: Rule[], asking: Rule | undefined): Ruling {
  const ordinary = matches.filter((rule) => !isPreset(rule) && !rule.downloadOnly && !rule.answer);
  const ranked = [...ordinary, ...matches.filter(({ answer }) => answer), ...matches];
  const credited = ranked.find(({ credential }) => credential);
  const via = ranked.find((rule) => rule.via)?.via;
  const { label = 'unmatched', answer, downloadOnly } = ranked[0] ?? {};
  const verdict = asking || !ranked[0] ? 'ask' : 'allow';
  if (answer) return { verdict, rule: asking?.label ?? label, answer };

  // A registry's login travels as the host's own settings send it.
  if (credited && !(tls || via || isPreset(credited) || (credited.host === host && isAddress(host)))) {
    return denial(credited.label, 'its rule adds a credential, which needs https, or an address pinned with "via"');
  }
  return {
    verdict,
    rule: asking?.label ?? credited?.label ?? label,
    ...(credited && { credential: credited.credential }),
    ...(via && { via }),
    ...(downloadOnly && { downloadOnly }),
    ...(tls && callerRule && { callerRule }),
  };
}
