import type { Host } from '../core/hostname.ts';
import { layerOf } from './caller-layer.ts';
import { ALL_PORTS, hasPort, portsBeyond, WEB_PORTS } from './destination.ts';
import type { NetworkAction } from './network.ts';
import type { Policy } from './policy.ts';
import { spaceOf, spellingsOf } from './reserved.ts';
import { type Bundle, isPreset, readsRequests, rulesFor } from './rule-index.ts';
import { asksUnmatched, closure, denial, deniesWholly, narrowedBy, type Ruling, SEALED, ungranted } from './ruling.ts';
import { onPort, type Standing } from './standing.ts';
import { allowLine } from './wording.ts';

const ONLY_HTTP = 'only HTTP passes, and each request is decided by itself';

export function decideLookup(policy: Policy, standing: Standing): Ruling {
  const { bundles, narrowed } = standing;
  const closed = [...bundles.filter(({ rule }) => deniesWholly(rule)), ...narrowed].flatMap(({ ports }) => ports);
  const grant = bundles.find(({ rule, ports }) => rule.verdict !== 'deny' && portsBeyond(ports, closed).length > 0);
  if (grant) return { verdict: 'allow', rule: grant.rule.label };
  if (asksUnmatched(policy, standing) && portsBeyond(ALL_PORTS, closed).length > 0) {
    return { verdict: 'allow', rule: 'unmatched' };
  }
  const port = bundles.find(({ rule }) => rule.verdict !== 'deny')?.ports[0]?.[0] ?? 443;
  return closure(standing, port) ?? ungranted(standing);
}

export function decideConnection(policy: Policy, standing: Standing, port: number): Ruling {
  const closed = closure(standing, port);
  if (closed) return closed;
  const here = onPort(standing, port);
  const grants = here.map(({ rule }) => rule).filter(({ verdict }) => verdict !== 'deny');
  const onlyHttp = mustBeHttp(standing, here, port);
  const grant = grants.find(({ verdict }) => verdict === (onlyHttp ? 'allow' : 'ask')) ?? grants[0];
  if (!grant && !asksUnmatched(policy, standing)) return ungranted(standing, port);

  const via = grants.find((rule) => rule.via)?.via;
  const terms = { rule: grant?.label ?? 'unmatched', ...(via && { via }) };
  if (onlyHttp) return { verdict: 'allow', inspect: 'always', why: ONLY_HTTP, ...terms };
  const verdict = grant?.verdict ?? 'ask';
  return { verdict, ...terms, ...((verdict === 'ask' || standing.callerRule) && { inspect: 'if-http' }) };
}

/** A server may answer on many ports, so a host with rules for requests gets a tunnel only where one is spelt out. */
function mustBeHttp({ host, bundles, callerRule }: Standing, here: Bundle[], port: number): boolean {
  if (here.some(({ rule }) => readsRequests(rule)) || (callerRule && hasPort(WEB_PORTS, port))) return true;
  if (!callerRule && !bundles.some(({ rule }) => readsRequests(rule))) return false;
  return !here.some(({ rule }) => rule.host === host && rule.ports?.some((span) => span.every((end) => end === port)));
}

export function decideDial(policy: Policy, standing: Standing, dial: Extract<NetworkAction, { type: 'dial' }>): Ruling {
  const { host, port, address, own, caller } = dial;
  const connection = decideConnection(policy, standing, port);
  if (connection.verdict === 'deny') return connection;

  const spellings = spellingsOf(address);
  const at = (rules: Policy['network']): Bundle[] =>
    spellings.flatMap((spelling) => rulesFor(rules, spelling, port)).filter(({ ports }) => hasPort(ports, port));
  const it = host === address ? address : `it leads to ${address}, which`;
  const operators = at(policy.network);
  const denied = operators.find(({ rule }) => deniesWholly(rule))?.rule;
  if (denied) return denial(denied.label, `${it} is denied by the rule ${denied.label}`);
  const layer = layerOf(caller);
  const narrowed = at(layer.denied)[0];
  if (narrowed && !hasPort(standing.named, port) && at(layer.allowed).length === 0) return narrowedBy(narrowed.rule);

  const space = spaceOf(address);
  if (space === 'sealed') return denial('reserved', `${it} ${SEALED}`);
  const isOwn = spellings.some((spelling) => own.includes(spelling));
  if (space === 'public' && !isOwn) return { verdict: 'allow', rule: connection.rule };
  const opener = onPort(standing, port).find(({ rule }) => rule.mayBePrivate) ?? openerOf(policy, host, address, port);
  if (opener) return { verdict: 'allow', rule: opener.rule.label };
  const what = space === 'private' ? 'a private or reserved address' : 'an address of this machine';
  return denial('reserved', `${it} is ${what}`, allowLine(address, port));
}

/** The operator's rule that was written for this reserved address, and not merely for everything. */
function openerOf(policy: Policy, host: Host, address: Host, port: number): Bundle | undefined {
  const meant = rulesFor(policy.network, address, port).filter(
    ({ rule, ports }) =>
      hasPort(ports, port) && !isPreset(rule) && (rule.host === address || spaceOf(rule.host) !== 'public'),
  );
  // The rules of an address are not applied to a name, so a name leads there only if they ask for nothing.
  if (host !== address && meant.some(({ rule }) => rule.verdict !== 'allow' || readsRequests(rule))) return undefined;
  return meant.find(({ rule }) => rule.verdict !== 'deny' && !rule.via);
}
