import { createHash } from 'node:crypto';
import type { Host } from '../core/hostname.ts';
import { formatEndpoint } from '../core/hostname.ts';
import { randomHex } from '../core/ids.ts';
import type { Question } from '../gate/outside.ts';
import type { Decision } from '../policy/decide.ts';

/** A call of a tool, as the broker will send it. */
export interface HeldCall {
  tool: string;
  /** The exact JSON. */
  arguments: string;
  /** Of the tool, its definition and the arguments. */
  digest: string;
  credential: string | null;
}

/** A change of the code that a deployment serves. Its `arguments` say what will run. */
export interface HeldDeploy extends Pick<HeldCall, 'arguments' | 'digest'> {
  name: string;
  summary: string;
}

/** The gate's, with `call` the broker's, or with `deploy` a deployment's. */
export type Asked = Question & { call?: HeldCall; deploy?: HeldDeploy };

/** What lists, the log and webhooks say of a held request. It has no body, query, header or argument. */
export interface Approval {
  id: string;
  project: string;
  sandbox: string;
  /** One line for people. */
  summary: string;
  host: string;
  port: number;
  /** Set when it is a call of a tool that is held. Its arguments count as its body. */
  tool: string | null;
  /** Set when it is a change of this deployment that is held. Then `sandbox` and `host` are the first label of its host. */
  deployment: string | null;
  /** These two are null when it is a connection or a call that is held. */
  method: string | null;
  path: string | null;
  queryBytes: number;
  bodyBytes: number;
  digest: string;
  /** Names what the gate adds if this is allowed. */
  credential: string | null;
  policy: string;
  rule: string;
  askedAt: string;
  expiresAt: string;
}

export interface WholeApproval extends Approval {
  request: NonNullable<Question['request']> | null;
  arguments: string | null;
}

/** JSON ends where it is complete, so no part of the head can pass for a part of the body. */
function digestOf({ host, port, request }: Question): string {
  const head = request ? [request.method, request.url, request.headers] : [host, port];
  return createHash('sha256')
    .update(JSON.stringify(head))
    .update(request?.bodyBase64 ?? '', 'base64')
    .digest('hex');
}

function credentialOf({ credential, callerRule }: Decision): string | null {
  const names = callerRule === undefined ? [] : [`the caller's headers for ${callerRule}`];
  if (credential && 'secret' in credential) names.unshift(`the secret ${credential.secret}`);
  else if (credential && 'audience' in credential) names.unshift(`an identity token for ${credential.audience}`);
  else if (credential) names.unshift(`the host's login to ${credential.login}`);
  return names.join(' and ') || null;
}

export function newApproval(sandbox: { id: string; project: string }, question: Asked, timeoutMs: number): Approval {
  const { host, port, tls, path = '', request, call, deploy, decision } = question;
  const text = call ?? deploy;
  const queryBytes = /\?.*/s.exec(request?.url ?? '')?.[0].length ?? 0;
  const endpoint = { host: host as Host, port };
  const origin = tls ? `https://${formatEndpoint(endpoint, 443)}` : `http://${formatEndpoint(endpoint, 80)}`;
  const traffic = request
    ? `${request.method} ${origin}${path}${queryBytes > 0 ? '?…' : ''}`
    : `a connection to ${formatEndpoint(endpoint)}`;
  const now = Date.now();
  return {
    id: `a${randomHex(11)}`,
    project: sandbox.project,
    sandbox: sandbox.id,
    summary: call ? `a call of the tool ${call.tool}` : (deploy?.summary ?? traffic),
    host,
    port,
    tool: call?.tool ?? null,
    deployment: deploy?.name ?? null,
    method: request?.method ?? null,
    path: request ? path : null,
    queryBytes,
    bodyBytes: text ? Buffer.byteLength(text.arguments) : Buffer.byteLength(request?.bodyBase64 ?? '', 'base64'),
    digest: text?.digest ?? digestOf(question),
    credential: call?.credential ?? credentialOf(decision),
    policy: decision.policy,
    rule: decision.rule,
    askedAt: new Date(now).toISOString(),
    expiresAt: new Date(now + timeoutMs).toISOString(),
  };
}
