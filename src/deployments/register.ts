import { type Caller, mayPick, requireRole, requireUnfrozen } from '../access/caller.ts';
import { requireMinimumTier } from '../access/minimum-tier.ts';
import { defaultPolicyOf } from '../access/policy-choice.ts';
import { deploymentLabel, requireDeploymentName } from '../core/deployment-names.ts';
import { StockadeError } from '../core/errors.ts';
import type { Policy } from '../policy/policy.ts';
import { deployingPolicy } from './drafts.ts';
import type { HostedDeployment } from './hosted-deployment.ts';
import type { DeploymentParts } from './parts.ts';
import type { Supervisor } from './supervisor.ts';

/** The deployments that exist, and which of them a caller may see and change. */
export class Register {
  /** By the first label of their hosts. */
  readonly supervisors = new Map<string, Supervisor>();
  protected readonly parts: DeploymentParts;

  constructor(parts: DeploymentParts) {
    this.parts = parts;
  }

  all(): HostedDeployment[] {
    return [...this.supervisors.values()].map(({ deployment }) => deployment);
  }

  /** Whatever the project. Only for callers that go on to decide who may enter. */
  atLabel(label: string): HostedDeployment | undefined {
    return this.supervisors.get(label)?.deployment;
  }

  find(project: string, name: string): HostedDeployment | undefined {
    const deployment = this.atLabel(deploymentLabel(name, project));
    return deployment?.record.project === project && deployment.record.name === name ? deployment : undefined;
  }

  get(caller: Caller, name: string): HostedDeployment {
    const deployment = this.#existing(caller, name);
    if (deployment) return deployment;
    throw new StockadeError('not_found', `The deployment ${name.slice(0, 64)} was not found`, {
      hint: 'See "stockade deployments ls".',
    });
  }

  list(caller: Caller): HostedDeployment[] {
    requireRole(caller, 'runner', 'admin');
    return this.all()
      .filter(({ record }) => record.project === caller.project)
      .sort((a, b) => a.record.name.localeCompare(b.record.name));
  }

  /** The one that a new version would run under. It throws if that, or the key, does not allow one. */
  policyFor(caller: Caller, name: string, wanted: string | undefined): Policy {
    const previous = this.changeable(caller, requireDeploymentName(name))?.current;
    return deployingPolicy(this.parts, caller, wanted ?? previous?.policy);
  }

  supervisorOf(caller: Caller, name: string): Supervisor {
    return this.supervisors.get(deploymentLabel(this.get(caller, name).record.name, caller.project)) as Supervisor;
  }

  /** Another project's looks just like one that does not exist. */
  #existing(caller: Caller, name: string): HostedDeployment | undefined {
    requireRole(caller, 'runner', 'admin');
    const deployment = this.find(caller.project, name);
    // Even a look at it gives its token.
    if (deployment && caller.minimumTier) requireMinimumTier(deployment.policy, { key: caller });
    return deployment;
  }

  /** A new version gets the variables, volumes and address of the last, so the key must be one that could have made that. */
  changeable(caller: Caller, name: string): HostedDeployment | undefined {
    const deployment = this.#existing(caller, name);
    if (!deployment) return undefined;
    const { policy } = deployment.current;
    requireUnfrozen(caller, 'deployment', deployment.record.frozen);
    const usual = defaultPolicyOf(this.parts.config.current, this.parts.projects.get(caller.project), caller);
    if (caller.role === 'admin' || policy === usual || mayPick(caller, policy)) return deployment;
    throw new StockadeError(
      'denied',
      `The deployment ${name} runs under the policy "${policy}", which this key may not use`,
    );
  }
}
