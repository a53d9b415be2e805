import { type Caller, mayPick, requireOwner, requireRole, requireUnfrozen } from '../access/caller.ts';
import { requireMinimumTier } from '../access/minimum-tier.ts';
import { deploymentLabel, requireDeploymentName } from '../core/deployment-names.ts';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import type { Policy } from '../policy/policy.ts';
import { OutputLog } from '../sandboxes/output-log.ts';
import { newKey } from '../secrets/cipher.ts';
import { scrub } from '../store/scrub.ts';
import { askedBy, type Proposal, requireApproval, whatWillRun } from './approval.ts';
import { ChangeQueue } from './change-queue.ts';
import { type DeploymentRecord, storedForVersions, type Version } from './deployment-record.ts';
import { DeploymentRows } from './deployment-rows.ts';
import { deployingPolicy, draftVersion, sourceOf, type Wish } from './drafts.ts';
import { HostedDeployment } from './hosted-deployment.ts';
import { Unhealthy } from './instances.ts';
import type { DeploymentParts, Watcher } from './parts.ts';
import { Supervisor } from './supervisor.ts';

const MAX_VERSIONS = 10;
const ID_PREFIX = 'dep';
const UNCLAIMED = { reason: 'killed', detail: 'its deployment does not serve from it' } as const;

const newToken = (): string => randomHex(40);

/** The deployments that this server hosts, and all that callers may do with them. */
export class Deployments {
  readonly #parts: DeploymentParts;
  /** By the first label of their hosts. */
  readonly #all = new Map<string, Supervisor>();
  readonly #queue = new ChangeQueue();

  constructor(parts: Omit<DeploymentParts, 'rows'>) {
    this.#parts = { ...parts, rows: new DeploymentRows(parts.store, parts.secrets) };
    parts.storage.addRoots(() => this.all().flatMap(({ record }) => storedForVersions(record.versions)));
    parts.config.onChange(async () => {
      for (const deployment of this.all()) deployment.changed();
    });
  }

  async load(): Promise<void> {
    for (const record of await this.#parts.rows.all()) {
      const supervisor = this.#supervisorOf(record);
      await supervisor.deployment.log.load();
      this.#all.set(deploymentLabel(record.name, record.project), supervisor);
    }
    await OutputLog.sweep(
      this.#parts.store,
      ID_PREFIX,
      this.all().map(({ record }) => record.id),
    );
  }

  /** Call once the sandboxes have been taken back. */
  async recover(): Promise<void> {
    const { sandboxes } = this.#parts;
    const serving = new Set(this.all().map(({ record }) => record.sandbox));
    for (const { ref, record } of sandboxes.all())
      if (record.deployment && !serving.has(record.id)) await sandboxes.ended(ref, UNCLAIMED);
    for (const supervisor of this.#all.values())
      supervisor.begin(sandboxes.find(supervisor.deployment.record.sandbox ?? ''));
  }

  async close(): Promise<void> {
    await this.#queue.close();
    await Promise.all([...this.#all.values()].map((supervisor) => supervisor.close()));
    await Promise.all(this.all().map(({ log }) => log.close()));
  }

  /** An idle one too, since only a server can wake it. */
  get isBusy(): boolean {
    return this.all().some(({ state }) => state !== 'stopped');
  }

  all(): HostedDeployment[] {
    return [...this.#all.values()].map(({ deployment }) => deployment);
  }

  /** Whatever the project. Only for callers that go on to decide who may enter. */
  atLabel(label: string): HostedDeployment | undefined {
    return this.#all.get(label)?.deployment;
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
    const previous = this.#changeable(caller, requireDeploymentName(name))?.current;
    return deployingPolicy(this.#parts, caller, wanted ?? previous?.policy);
  }

  /** Resolves when the new version serves. */
  async deploy(caller: Caller, wish: Wish, watcher: Watcher): Promise<HostedDeployment> {
    const parts = this.#parts;
    const name = requireDeploymentName(wish.name);
    const previous = this.#changeable(caller, name)?.current;
    return this.#queue.admit(deploymentLabel(name, caller.project), watcher, async (watcher) => {
      if (wish.template) await parts.catalogue.untilBuilt(caller, wish.template, { signal: watcher.signal });
      const source = sourceOf(parts, caller, wish, previous, watcher.signal);
      const draft = draftVersion(parts, caller, wish, previous, source);
      await parts.storage.requireRoom(caller.project, 0);
      return source.withFiles((environment) => {
        const proposal = {
          name,
          version: { ...draft, environment },
          summary: `a new version of the deployment ${name}`,
        };
        return this.#propose(caller, proposal, source.settings?.policy, watcher, () =>
          this.#add(caller, proposal, watcher),
        );
      });
    });
  }

  /** With no number, to the version before the current one. */
  async rollback(caller: Caller, name: string, to: number | undefined, watcher: Watcher): Promise<HostedDeployment> {
    const version = versionToGoBackTo(this.get(caller, name).record, to);
    const summary = `a rollback of the deployment ${name} to version ${version.number}`;
    this.policyFor(caller, name, version.policy);
    return this.#queue.admit(deploymentLabel(name, caller.project), watcher, (watcher) =>
      this.#propose(caller, { name, version, summary }, undefined, watcher, async () => {
        const supervisor = this.#supervisorAt(caller, name);
        if (!supervisor.deployment.record.versions.includes(version))
          throw new StockadeError('not_found', `Version ${version.number} of ${name} has been dropped meanwhile`);
        const message = `Rolling ${name} back to version ${version.number}`;
        return this.#swap(caller, supervisor, version, 'deployment.rollback', message, watcher);
      }),
    );
  }

  /** The same swap, to the same version, and so with no approval. The caller's rights take the place of the last owner's. */
  async restart(caller: Caller, name: string, watcher: Watcher): Promise<HostedDeployment> {
    const label = deploymentLabel(this.get(caller, name).record.name, caller.project);
    return this.#queue.admit(label, watcher, (watcher) =>
      this.#queue.inTurn(label, watcher, async () => {
        const supervisor = this.#supervisorAt(caller, name);
        const { current } = supervisor.deployment;
        return this.#swap(caller, supervisor, current, 'deployment.restart', `Restarting ${name}`, watcher);
      }),
    );
  }

  async rotateToken(caller: Caller, name: string): Promise<HostedDeployment> {
    const deployment = this.get(caller, name);
    await this.#parts.audit.recordDurably(
      deployment.event('deployment.token', caller.id, `Giving ${name} a new token`),
    );
    await deployment.save(() => ({ token: newToken() }));
    return deployment;
  }

  /** Changes that are under way are cancelled. Its volumes stay. */
  async remove(caller: Caller, name: string): Promise<void> {
    const { audit, storage, store, log } = this.#parts;
    const label = deploymentLabel(name, caller.project);
    const doomed = this.get(caller, name);
    requireUnfrozen(caller, 'deployment', doomed.record.frozen);
    await audit.recordDurably(doomed.event('deployment.delete', caller.id, `Removing the deployment ${name}`));
    await this.#queue.preempt(label, `The deployment ${name} was removed`, async () => {
      const supervisor = this.#supervisorAt(caller, name);
      const { deployment } = supervisor;
      await deployment.deleteRow();
      this.#all.delete(label);
      await supervisor.close('its deployment was removed');
      await deployment.log.erase();
      await storage.release(storedForVersions(deployment.record.versions));
    });
    await scrub(store, ['deployments', 'sandboxes']).catch((error) => log('the database was not scrubbed', error));
  }

  /** An approval is awaited before the change takes its turn, so that it holds up no other. */
  async #propose<T>(
    caller: Caller,
    proposal: Proposal,
    sourcePolicy: string | undefined,
    watcher: Watcher,
    change: () => Promise<T>,
  ): Promise<T> {
    const { name, version } = proposal;
    const approve = async (): Promise<boolean> => {
      const decision = askedBy(this.#parts, [
        version.policy,
        this.find(caller.project, name)?.current.policy,
        sourcePolicy,
      ]);
      if (decision) await requireApproval(this.#parts, caller, proposal, decision, watcher);
      return decision !== undefined;
    };
    const isApproved = await approve();
    return this.#queue.inTurn(deploymentLabel(name, caller.project), watcher, async () => {
      // The config, or the change ahead of it, may have brought a policy that asks.
      if (!isApproved) await approve();
      return change();
    });
  }

  async #add(caller: Caller, { name, version: draft }: Proposal, watcher: Watcher): Promise<HostedDeployment> {
    const { project } = caller;
    const label = deploymentLabel(name, project);
    const supervisor = this.#all.get(label) ?? this.#supervisorOf(newRecord(caller, name));
    const { deployment } = supervisor;
    const before = deployment.record.versions;
    const version = { ...draft, number: (before.at(-1)?.number ?? 0) + 1 };
    const versions = withRoom([...before, version], deployment.record.current);
    const message = `Deploying version ${version.number} of ${name} from ${version.source}`;
    try {
      await this.#swap(caller, supervisor, version, 'deployment.deploy', message, watcher, { versions });
    } catch (error) {
      if (before.length === 0) await deployment.log.erase();
      throw error;
    }
    if (before.length === 0) {
      this.#all.set(label, supervisor);
      supervisor.begin();
    }
    await this.#parts.storage.release(storedForVersions(before));
    return deployment;
  }

  async #swap(
    caller: Caller,
    supervisor: Supervisor,
    version: Version,
    type: 'deployment.deploy' | 'deployment.rollback' | 'deployment.restart',
    message: string,
    watcher: Watcher,
    more?: Partial<DeploymentRecord>,
  ): Promise<HostedDeployment> {
    const { audit, keys } = this.#parts;
    const { deployment } = supervisor;
    const { record } = deployment;
    // It may have waited long, for an approval or its turn.
    const owner = requireOwner(keys.find(caller.id), caller.id, 'asked for this');
    this.policyFor(owner, record.name, version.policy);
    const details = { ...whatWillRun(version), version: version.number };
    await audit.recordDurably(deployment.event(type, caller.id, message, details));
    deployment.log.notice({ type, message });
    const change = (): Partial<DeploymentRecord> => {
      requireUnfrozen(caller, 'deployment', record.frozen);
      const thawed = record.frozen !== undefined && { frozen: undefined };
      return { ...more, ...thawed, owner: caller.id, restarts: 0, stopped: undefined };
    };
    await supervisor.swap(version, owner, change, watcher).catch((cause: unknown) => {
      const error = watcher.signal.aborted ? watcher.signal.reason : cause;
      const failure = deployment.event('deployment.fail', caller.id, Unhealthy.reasonOf(error), {
        version: version.number,
      });
      audit.note(failure);
      deployment.log.notice({ type: failure.type, message: failure.message });
      throw error;
    });
    return deployment;
  }

  /** Another project's looks just like one that does not exist. */
  #existing(caller: Caller, name: string): HostedDeployment | undefined {
    requireRole(caller, 'runner', 'admin');
    const deployment = this.find(caller.project, name);
    // Even a look at it gives its token.
    if (deployment && caller.minimumTier) requireMinimumTier(deployment.policy, { key: caller });
    return deployment;
  }

  /** A new version gets the variables and the volumes of the last, so the key must be one that could have made that. */
  #changeable(caller: Caller, name: string): HostedDeployment | undefined {
    const deployment = this.#existing(caller, name);
    if (!deployment) return undefined;
    const { policy } = deployment.current;
    requireUnfrozen(caller, 'deployment', deployment.record.frozen);
    if (caller.role === 'admin' || mayPick(caller, policy)) return deployment;
    throw new StockadeError(
      'denied',
      `The deployment ${name} runs under the policy "${policy}", which this key may not use`,
    );
  }

  #supervisorAt(caller: Caller, name: string): Supervisor {
    return this.#all.get(deploymentLabel(this.get(caller, name).record.name, caller.project)) as Supervisor;
  }

  #supervisorOf(record: DeploymentRecord): Supervisor {
    return new Supervisor(this.#parts, new HostedDeployment(this.#parts, record));
  }
}

function newRecord({ id: owner, project }: Caller, name: string): DeploymentRecord {
  return {
    ...{ id: ID_PREFIX + randomHex(17), project, name, owner, token: newToken(), logKey: newKey() },
    ...{ versions: [], current: 0, restarts: 0, createdAtMs: Date.now() },
  };
}

/** The oldest goes, unless that is the one that is being replaced. */
function withRoom(versions: Version[], replaced: number): Version[] {
  if (versions.length <= MAX_VERSIONS) return versions;
  return versions.toSpliced(versions[0]?.number === replaced ? 1 : 0, 1);
}

function versionToGoBackTo({ name, versions, current }: DeploymentRecord, wanted: number | undefined): Version {
  const found = versions.findLast(({ number }) => (wanted === undefined ? number < current : number === wanted));
  if (found) return found;
  const which = wanted === undefined ? `before version ${current}` : wanted;
  const hint = `It keeps ${versions.map(({ number }) => number).join(', ')}.`;
  throw new StockadeError('not_found', `The deployment ${name} has no version ${which}`, { hint });
}
