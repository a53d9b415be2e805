import type { Caller } from '../access/caller.ts';
import { deploymentLabel } from '../core/deployment-names.ts';
import { StockadeError } from '../core/errors.ts';
import { OutputLog } from '../sandboxes/output-log.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import { scrub } from '../store/scrub.ts';
import { askedBy } from './approval.ts';
import { ChangeQueue } from './change-queue.ts';
import { ID_PREFIX, newToken, storedForVersions } from './deployment-record.ts';
import { DeploymentRows } from './deployment-rows.ts';
import type { Wish } from './drafts.ts';
import type { HostedDeployment } from './hosted-deployment.ts';
import type { DeploymentParts, Watcher } from './parts.ts';
import { Register } from './register.ts';
import { Rollouts } from './rollouts.ts';
import { Supervisor } from './supervisor.ts';

const UNCLAIMED = { reason: 'killed', detail: 'its deployment does not serve from it' } as const;

/** The deployments that this server hosts, and all that callers may do with them. */
export class Deployments extends Register {
  readonly #queue = new ChangeQueue();
  readonly #rollouts = new Rollouts(this.parts, this, this.#queue);

  constructor(parts: Omit<DeploymentParts, 'rows'>) {
    super({ ...parts, rows: new DeploymentRows(parts.store, parts.secrets) });
    parts.storage.addRoots(() => this.all().flatMap(({ record }) => storedForVersions(record.versions)));
    parts.config.onChange(async () => {
      for (const deployment of this.all()) deployment.changed();
    });
  }

  async load(): Promise<void> {
    for (const record of await this.parts.rows.all()) {
      const supervisor = new Supervisor(this.parts, record);
      await supervisor.deployment.log.load();
      this.supervisors.set(deploymentLabel(record.name, record.project), supervisor);
    }
    await OutputLog.sweep(
      this.parts.store,
      ID_PREFIX,
      this.all().map(({ record }) => record.id),
    );
  }

  /** Call once the sandboxes have been taken back. */
  async recover(): Promise<void> {
    const { sandboxes } = this.parts;
    const serving = new Set(this.all().map(({ record }) => record.sandbox));
    for (const { ref, record } of sandboxes.all())
      if (record.deployment && !serving.has(record.id)) await sandboxes.ended(ref, UNCLAIMED);
    for (const supervisor of this.supervisors.values())
      supervisor.begin(sandboxes.find(supervisor.deployment.record.sandbox ?? ''));
  }

  async close(): Promise<void> {
    await this.#queue.close();
    await Promise.all([...this.supervisors.values()].map((supervisor) => supervisor.close()));
    await Promise.all(this.all().map(({ log }) => log.close()));
  }

  /** An idle one too, since only a server can wake it. */
  get isBusy(): boolean {
    return this.all().some(({ state }) => state !== 'stopped');
  }

  deploy(caller: Caller, wish: Wish, watcher: Watcher): Promise<HostedDeployment> {
    return this.#rollouts.deploy(caller, wish, watcher);
  }

  rollback(caller: Caller, name: string, to: number | undefined, watcher: Watcher): Promise<HostedDeployment> {
    return this.#rollouts.rollback(caller, name, to, watcher);
  }

  restart(caller: Caller, name: string, watcher: Watcher): Promise<HostedDeployment> {
    return this.#rollouts.restart(caller, name, watcher);
  }

  /** For a sandbox on a worker that is being drained. */
  relocate({ record: { id, project, deployment } }: Sandbox): Promise<void> {
    const label = deploymentLabel(deployment?.name ?? '', project);
    return this.#queue.admit(label, { signal: new AbortController().signal }, (watcher) =>
      this.#queue.inTurn(label, watcher, async () => {
        const supervisor = this.supervisors.get(label);
        if (supervisor?.deployment.serving?.sandbox.record.id === id) return supervisor.relocate(watcher.signal);
        throw new StockadeError('conflict', 'Its deployment is changing over');
      }),
    );
  }

  async rotateToken(caller: Caller, name: string): Promise<HostedDeployment> {
    const deployment = this.changeable(caller, name) ?? this.get(caller, name);
    await this.parts.audit.recordDurably(deployment.event('deployment.token', caller.id, `Giving ${name} a new token`));
    await deployment.save(() => ({ token: newToken() }));
    return deployment;
  }

  /** Changes that are under way are cancelled. Its volumes stay. */
  async remove(caller: Caller, name: string): Promise<void> {
    const { audit, storage, store, log } = this.parts;
    const label = deploymentLabel(name, caller.project);
    const doomed = this.#removable(caller, name);
    await audit.recordDurably(doomed.event('deployment.delete', caller.id, `Removing the deployment ${name}`));
    await this.#queue.preempt(label, `The deployment ${name} was removed`, async () => {
      // The change ahead of it may have brought another policy.
      const deployment = this.#removable(caller, name);
      const supervisor = this.supervisorOf(caller, name);
      await deployment.deleteRow();
      this.supervisors.delete(label);
      await supervisor.close('its deployment was removed');
      await deployment.log.erase();
      await storage.release(storedForVersions(deployment.record.versions));
    });
    await scrub(store, ['deployments', 'sandboxes']).catch((error) => log('the database was not scrubbed', error));
  }

  /** Its address is then free for a deployment under any policy, which would be a way round an approval. */
  #removable(caller: Caller, name: string): HostedDeployment {
    const deployment = this.changeable(caller, name) ?? this.get(caller, name);
    if (caller.role === 'admin' || !askedBy(this.parts, [deployment.current.policy])) return deployment;
    throw new StockadeError('denied', `Changes of the deployment ${name} need approval, so a runner cannot remove it`, {
      hint: 'This needs an admin key.',
    });
  }
}
