import type { Caller } from '../access/caller.ts';
import { StockadeError } from '../core/errors.ts';
import { jsonFrame } from '../core/frames.ts';
import { hasOwnKernel } from '../core/tiers.ts';
import { grantsBroker } from '../policy/policy.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { Version } from './deployment-record.ts';
import type { HostedDeployment } from './hosted-deployment.ts';
import { Instance } from './instance.ts';
import type { DeploymentParts, Watcher } from './parts.ts';

/** The sandboxes of one deployment: the one that serves, those that are to, and those that did. */
export class Instances {
  readonly #parts: DeploymentParts;
  readonly #deployment: HostedDeployment;
  readonly #retiring = new Map<Promise<void>, AbortController>();

  constructor(parts: DeploymentParts, deployment: HostedDeployment) {
    this.#parts = parts;
    this.#deployment = deployment;
  }

  adopt(version: Version, sandbox: Sandbox, onFrame?: Watcher['onFrame']): Instance {
    const deployment = this.#deployment;
    const instance = new Instance(this.#parts, deployment, version, sandbox, onFrame);
    let seen: string | undefined;
    // A restart would undo a freeze, so that of any sandbox of the current version is the deployment's.
    const followFreeze = (): void => {
      const { frozen } = sandbox;
      if (frozen === seen) return;
      seen = frozen;
      const counts = frozen === undefined ? deployment.serving === instance : version === deployment.current;
      if (counts) deployment.note({ frozen });
    };
    sandbox.onTerms(followFreeze);
    followFreeze();
    return instance;
  }

  /** Gives a healthy one, or leaves nothing. */
  async start(version: Version, owner: Caller, { signal, onFrame }: Watcher): Promise<Instance> {
    const { log, record } = this.#deployment;
    const sandbox = await this.#boot(version, owner, signal).catch(async (error: StockadeError) => {
      if (error.code !== 'exhausted' || this.#retiring.size === 0) throw error;
      await this.#deployment.race(this.retired(), () => false, signal);
      return this.#boot(version, owner, signal);
    });
    const details = { version: version.number, sandbox: sandbox.record.id };
    const message = `Starting version ${version.number} in the sandbox ${sandbox.record.id}`;
    const frame = jsonFrame('message', { type: 'deployment.start', message, details });
    log.append(frame);
    onFrame?.(frame);
    const instance = this.adopt(version, sandbox, onFrame);
    try {
      const failure = await instance.untilHealthy(signal);
      if (failure === undefined) return instance;
      throw new Unhealthy(`Version ${version.number} of ${record.name} did not start. ${failure}`, instance.lastOutput);
    } catch (error) {
      await this.end(instance, 'it did not become healthy');
      throw error;
    }
  }

  /** `detail` completes "The sandbox ended because …". */
  async end(instance: Instance, detail: string): Promise<void> {
    const { sandboxes } = this.#parts;
    const { sandbox } = instance;
    instance.leave();
    // A wake from disk gives it a new epoch.
    await sandbox.reboot?.catch(() => {});
    await sandboxes.ended(sandbox.ref, { reason: 'killed', detail });
  }

  /** Drains and ends it, in the background. */
  retire(instance: Instance, drainMs: number, detail: string): void {
    const cut = new AbortController();
    const timer = setTimeout(() => cut.abort(), drainMs);
    const retiring = instance
      .drain(cut.signal)
      .then(() => this.end(instance, detail))
      .finally(() => {
        clearTimeout(timer);
        this.#retiring.delete(retiring);
      });
    this.#retiring.set(retiring, cut);
  }

  /** With `withinMs`, what is still draining then is cut short. */
  async retired(withinMs?: number): Promise<void> {
    const cuts = [...this.#retiring.values()];
    const hurry = (): void => {
      for (const cut of cuts) cut.abort();
    };
    const timer = withinMs === undefined ? undefined : setTimeout(hurry, withinMs);
    await Promise.all(this.#retiring.keys()).finally(() => clearTimeout(timer));
  }

  /** Whether the version needs a volume that it cannot share with one of these, as with a kernel of its own. */
  mustMakeWayFor({ policy, volumes }: Version): boolean {
    const { config, sandboxes } = this.#parts;
    const tier = config.current.policies.find(({ name }) => name === policy)?.tier ?? 'container';
    const { id } = this.#deployment.record;
    return [...sandboxes.records(sandboxes.index.ofDeployment(id), ({ deployment }) => deployment?.id === id)]
      .filter((record) => hasOwnKernel(tier) || hasOwnKernel(record.policy.tier))
      .flatMap((record) => record.volumes)
      .some((held) => volumes.some(({ name, readOnly }) => name === held.name && !(readOnly && held.readOnly)));
  }

  /** Its origin is the deployment, so that the template or snapshot that a version came from may be deleted. */
  async #boot(version: Version, owner: Caller, signal: AbortSignal): Promise<Sandbox> {
    const { creation } = this.#parts;
    const { id, name } = this.#deployment.record;
    const { environment, policy, cpus, memoryBytes, volumes, port, idleMs, secrets } = version;
    const request = {
      ...{ policy, cpus, memoryBytes, volumes, network: secrets.network, tokens: secrets.tokens },
      env: { ...secrets.env, PORT: String(port) },
      metadata: {},
      defaultTimeoutMs: Infinity,
      deployment: { id, name, idleMs },
      // So that no restart renews its budget.
      session: grantsBroker(creation.policyFor(owner, policy)) ? { id } : undefined,
    };
    const origin = { template: id, alias: `version ${version.number} of ${name}`, version: version.id, environment };
    return creation.createFrom(owner, origin, request, signal, { deployment: name });
  }
}

/** What the command wrote is for whoever deployed it, and stays out of the audit log. */
export class Unhealthy extends StockadeError {
  readonly reason: string;

  constructor(reason: string, lastOutput: string) {
    super('invalid_argument', lastOutput ? `${reason}\nIts last output:\n${lastOutput}` : reason);
    this.reason = reason;
  }

  static reasonOf(error: unknown): string {
    return error instanceof Unhealthy ? error.reason : StockadeError.from(error).message;
  }
}
