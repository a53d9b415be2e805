import { StockadeError } from '../core/errors.ts';
import type { Review } from '../review/shapes.ts';
import { keysOn, projectsOn } from './access.ts';
import { ADMIN } from './api-client.ts';
import { approvalsOn } from './approvals.ts';
import { Audit } from './audit.ts';
import { Deployments } from './deployments.ts';
import { givenServer, type StockadeOptions } from './given-server.ts';
import { type LocalOptions, locate } from './local-server.ts';
import { policiesOn } from './policies.ts';
import { previewsOn } from './previews.ts';
import { historyOn, objectsOn, usageOn } from './records.ts';
import { Sessions } from './sessions.ts';

export type { Approval, WholeApproval } from '../approvals/approval.ts';
export type { ApprovalEvent } from '../approvals/approvals.ts';
export type * from '../core/deployment-api.ts';
export type { DeploymentVersion, HealthCheck } from '../core/deployment-shapes.ts';
export type * from '../core/session-shapes.ts';
export type { Decision } from '../policy/policy.ts';
export type { Check, Finding, Guarantee, Layer, Review } from '../review/shapes.ts';
export type { AuditEntry, AuditFilter } from './audit.ts';
export type { ExecOptions, ExecResult } from './commands.ts';
export type { ChangeOptions, DeploymentOutput, LogOptions } from './deployments.ts';
export { type E2bOptions, type LocalOptions, localServer } from './local-server.ts';
export type { Link, LinkTarget } from './previews.ts';
export type { Exchange, ExchangeSummary, UsageQuery } from './records.ts';
export type { OutputOptions, SessionInput, SessionOutput } from './sessions.ts';
export { StockadeError, type StockadeOptions };

/** What E2B's SDKs lack. For sandboxes, use those. */
export class Stockade {
  readonly policies: ReturnType<typeof policiesOn>;
  readonly approvals: ReturnType<typeof approvalsOn>;
  readonly audit: Audit;
  readonly sessions: Sessions;
  readonly previews: ReturnType<typeof previewsOn>;
  readonly deployments: Deployments;
  readonly usage: ReturnType<typeof usageOn>;
  readonly history: ReturnType<typeof historyOn>;
  readonly objects: ReturnType<typeof objectsOn>;
  /** Probes a real sandbox under a policy, and judges each layer. It needs an operator's key. */
  readonly review: (request?: { policy?: string; template?: string }) => Promise<Review>;
  readonly keys: ReturnType<typeof keysOn>;
  readonly projects: ReturnType<typeof projectsOn>;

  /** For the server that `localServer` gives, with the admin key that the CLI uses. */
  static async local(options: LocalOptions = {}): Promise<Stockade> {
    const { e2b, key } = await locate(options);
    return new Stockade({ url: e2b.apiUrl, key });
  }

  constructor(options: StockadeOptions = {}) {
    const api = givenServer(options);
    this.policies = policiesOn(api);
    this.approvals = approvalsOn(api);
    this.audit = new Audit(api);
    this.sessions = new Sessions(api);
    this.previews = previewsOn(api);
    this.deployments = new Deployments(api);
    this.usage = usageOn(api);
    this.history = historyOn(api);
    this.objects = objectsOn(api);
    this.review = (json = {}) => api.call('POST', `${ADMIN}/reviews`, { json });
    this.keys = keysOn(api);
    this.projects = projectsOn(api);
  }
}
