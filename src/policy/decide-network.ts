import { isAddress, parseHost } from '../core/hostname.ts';
import { SERVICE_PORTS } from '../core/service-ports.ts';
import { previewsArePublic, proxyIsNamed, refusalsOf } from './decide-caller.ts';
import { decideConnection, decideDial, decideLookup } from './decide-connection.ts';
import { decideRequest } from './decide-request.ts';
import { ALL_PORTS, hasPort } from './destination.ts';
import type { NetworkAction } from './network.ts';
import type { Decision, Policy } from './policy.ts';
import { denial, type Ruling } from './ruling.ts';
import { standingOf } from './standing.ts';
import { subjectOf } from './wording.ts';

type Traffic = Extract<NetworkAction, { host: unknown }>;

const OUTCOMES = { allow: 'is allowed by', ask: 'needs approval under', deny: 'is denied by' };

export function decideNetwork(policy: Policy, action: NetworkAction): Decision {
  const { name } = policy;
  const settle = (verdict: Decision['verdict'], rule: string, reason: string) => ({
    verdict,
    policy: name,
    rule,
    reason,
  });
  if (action.type === 'set-network') {
    const refusal = refusalsOf(policy, action.caller).next().value;
    return refusal ? settle('deny', ...refusal) : settle('allow', 'callerMayAllow', 'It is within the ceiling');
  }
  if (action.type === 'preview') {
    if (policy.previews !== 'token' && policy.previews !== 'public') {
      return settle('deny', 'previews', `Policy "${name}" allows no previews. Use a policy with:  previews: token`);
    }
    if (action.withToken) return settle('allow', 'previews', 'It has the token');
    if (!mayBePublic(action.port))
      return settle('deny', 'previews', `Port ${action.port} needs the sandbox's token under every policy`);
    if (previewsArePublic(policy, action.caller)) return settle('allow', 'previews', 'Its previews are public');
    return settle('deny', 'previews', "This sandbox's previews need its token");
  }

  if (!isWellFormed(action)) return settle('deny', 'ambiguous', 'No rule can allow what is not a valid host and port');
  const { why, ...ruling } = decideTraffic(policy, action);
  const advice = ruling.suggestion ? `. To permit it, add:  ${ruling.suggestion}` : '';
  const reason = `${subjectOf(action)} ${OUTCOMES[ruling.verdict]} policy "${name}"${why ? `: ${why}` : ''}${advice}`;
  return { ...ruling, policy: name, reason };
}

function mayBePublic(port: number): boolean {
  return Number.isInteger(port) && !Object.values<number>(SERVICE_PORTS).includes(port);
}

/** Rules are compared with one spelling of a host, so another must not get as far as them. */
function isWellFormed(action: Traffic): boolean {
  if (action.type === 'dial' && !isAddress(action.address)) return false;
  const hosts = action.type === 'dial' ? [action.host, action.address] : [action.host];
  const port = action.type === 'resolve' ? 1 : action.port;
  return hosts.every((host) => parseHost(host) === host) && Number.isInteger(port) && hasPort(ALL_PORTS, port);
}

function decideTraffic(policy: Policy, action: Traffic): Ruling {
  // A reload can take it away. To go on without it would send directly what the caller meant for its proxy.
  if (!proxyIsNamed(policy, action.caller))
    return denial('egressProxies', "the policy no longer names the sandbox's egressProxy");
  const standing = standingOf(policy, action.caller, action.host, action.type === 'resolve' ? undefined : action.port);
  switch (action.type) {
    case 'resolve':
      return decideLookup(policy, standing);
    case 'connect':
      return decideConnection(policy, standing, action.port);
    case 'request':
      return decideRequest(policy, standing, action);
    case 'dial':
      return decideDial(policy, standing, action);
  }
}
