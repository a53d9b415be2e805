import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import type { Caller } from '../access/caller.ts';
import { defaultPolicyOf, findPolicy } from '../access/policy-choice.ts';
import type { Projects } from '../access/projects.ts';
import type { Catalogue } from '../catalogue/catalogue.ts';
import type { Config } from '../config/config.ts';
import { StockadeError } from '../core/errors.ts';
import { sha256 } from '../core/ids.ts';
import { redacted } from '../core/sensitive.ts';
import { answersOf } from './answers.ts';
import { checksOf } from './checks/checks.ts';
import type { Evidence } from './evidence.ts';
import { findingsOf } from './findings/findings.ts';
import { guaranteesOf } from './guarantees.ts';
import { examineHost } from './host.ts';
import type { Setting } from './setting.ts';
import { type Finding, LAYERS, type Review } from './shapes.ts';
import { holdTrial, type TrialParts } from './trial.ts';

export interface ReviewParts extends TrialParts {
  projects: Projects;
  catalogue: Catalogue;
}

export interface ReviewRequest {
  policy?: string;
  template: string;
}

/** Of the config in force, with its secrets hidden. Where the file lies and the port that was picked are left out. */
function configHash({ path: _path, serve: _serve, ...config }: Config): string {
  return sha256(JSON.stringify(redacted(config)));
}

/** A finding can be accepted. A check that failed cannot. */
export function judge(
  setting: Setting,
  evidence: Evidence,
  ofHost: Finding[],
): Pick<Review, 'ok' | 'layers' | 'unusedAcceptances'> {
  const accepted = setting.config.review.accept.filter(({ policy }) => policy === setting.policy.name);
  const reasons = new Map(accepted.map(({ finding, reason }) => [finding, reason]));
  const layers = LAYERS.map((name) => ({
    name,
    ...answersOf(name, setting),
    checks: checksOf(name, evidence),
    findings: [...findingsOf(name, setting), ...(name === 'boundary' ? ofHost : [])].map((finding) => ({
      ...finding,
      accepted: reasons.get(finding.id.toLowerCase()),
    })),
  }));
  const findings = layers.flatMap((layer) => layer.findings);
  const made = new Set(findings.map(({ id }) => id.toLowerCase()));
  return {
    ok:
      layers.every(({ checks }) => checks.every(({ status }) => status !== 'failed')) &&
      findings.every(({ severity, accepted }) => severity !== 'fail' || accepted),
    layers,
    unusedAcceptances: [...reasons.keys()].filter((id) => !made.has(id)),
  };
}

export async function review(
  parts: ReviewParts,
  caller: Caller,
  request: ReviewRequest,
  signal: AbortSignal,
): Promise<Review> {
  const { projects, catalogue } = parts;
  const startedAt = new Date().toISOString();
  const config = parts.config.current;
  const policy = findPolicy(config, request.policy ?? defaultPolicyOf(config, projects.get(caller.project), caller));
  const { environment, cold } = (await catalogue.obtain(caller, request.template, signal)).version;
  if (cold) {
    throw new StockadeError('conflict', 'That snapshot is in cold storage, and a review fetches nothing', {
      hint: 'Start a sandbox from it first.',
    });
  }
  const [evidence, host] = await Promise.all([
    holdTrial(parts, { caller, policy, environment, signal }),
    examineHost(policy.tier),
  ]);
  if (parts.config.current !== config)
    throw new StockadeError('conflict', 'The config was reloaded during the review', { hint: 'Run it again.' });
  const unbudgeted = projects
    .list(caller)
    .filter(({ budgetUsd, budgetTokens }) => (budgetUsd ?? budgetTokens) === null);
  const { shedAtBytes } = evidence.inspection;
  const judged = judge(
    { policy, config, shedAtBytes, unbudgeted: unbudgeted.map(({ id }) => id) },
    evidence,
    host.findings,
  );
  const manual = readFileSync(`${import.meta.dirname}/guarantees.md`, 'utf8');
  const { seq, hash } = await parts.audit.durableHead();
  return {
    ...judged,
    ...{ policy: policy.name, tier: policy.tier, template: request.template, startedAt, hostname: hostname() },
    versions: { ...host.versions, ...(environment.image.base && { image: environment.image.base }) },
    configSha256: configHash(config),
    sandboxes: evidence.sandboxes,
    auditHead: { seq, hash },
    guarantees: guaranteesOf(
      manual,
      judged.layers.flatMap(({ checks }) => checks),
    ),
  };
}
