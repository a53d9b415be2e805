import { parseHost } from '../core/hostname.ts';
import { referencesIn } from '../gate/credentials.ts';
import type { CredentialRequest } from '../gate/outside.ts';
import { decide } from '../policy/decide.ts';
import { hasPort } from '../policy/destination.ts';
import { rulesFor } from '../policy/rule-index.ts';
import { onPort, standingOf } from '../policy/standing.ts';
import type { Terms } from '../worker/seam.ts';

function isSame(source: CredentialRequest['source'], other: object | undefined): boolean {
  const [named, ...more] = Object.entries(source);
  return more.length === 0 && named !== undefined && (other as Record<string, unknown>)?.[named[0]] === named[1];
}

/** Whether some request to that host and port would get this credential. Methods, paths and approvals are the gate's to check. */
export function grantsCredential(
  { policy, network }: Terms,
  { source, by, port, ...request }: CredentialRequest,
): boolean {
  const host = parseHost(request.host);
  if (!host || host !== request.host) return false;
  if (decide(policy, { type: 'connect', caller: network, host, port }).verdict === 'deny') return false;
  const standing = standingOf(policy, network, host, port);
  if (by === 'caller') {
    const transforms = standing.callerRule === undefined ? [] : (network.rules?.[standing.callerRule] ?? []);
    const values = transforms.flatMap(({ transform }) => Object.values(transform?.headers ?? {}));
    return values.flatMap(referencesIn).some((reference) => isSame(source, reference.source));
  }
  if (onPort(standing, port).some(({ rule }) => isSame(source, rule.credential))) return true;
  // Of rules that differ in their paths, a standing shows only the first.
  const naming = policy.network.filter(({ credential }) => isSame(source, credential));
  return rulesFor(naming, host, port).some(({ ports }) => hasPort(ports, port));
}

/** Whether any connection to that host could be allowed. */
export function grantsCertificate({ policy, network }: Terms, text: string): boolean {
  const host = parseHost(text);
  return host !== undefined && decide(policy, { type: 'resolve', caller: network, host }).verdict !== 'deny';
}
