import type { AuditEvent, EventType } from '../audit/event.ts';
import type { DeploymentStatus, DeploymentVersion } from '../core/deployment-shapes.ts';
import { StockadeError } from '../core/errors.ts';
import { Turns } from '../core/turns.ts';
import { formatDuration, MiB } from '../core/units.ts';
import { Watched } from '../core/watched.ts';
import { decide } from '../policy/decide.ts';
import type { CallerNetwork } from '../policy/network.ts';
import { DEFAULT_POLICY, type Policy } from '../policy/policy.ts';
import { asConfigured } from '../sandboxes/changes.ts';
import { type Excerpt, OutputLog, type Reading } from '../sandboxes/output-log.ts';
import { type DeploymentRecord, describeVersion, type Version } from './deployment-record.ts';
import type { Instance, Lease } from './instance.ts';
import type { DeploymentParts } from './parts.ts';

const LOG_BYTES = 16 * MiB;
const MAX_WAIT_MS = 30_000;
const MAX_WAITING = 1024;

/** A deployment as this server holds it. */
export class HostedDeployment extends Watched {
  readonly record: DeploymentRecord;
  readonly log: OutputLog;
  serving: Instance | undefined;
  /** Why the last one that served, or was to, does not. */
  problem: string | undefined;
  isRemoved = false;
  readonly #parts: DeploymentParts;
  readonly #writes = new Turns<this>();
  #waiting = 0;

  constructor(parts: DeploymentParts, record: DeploymentRecord) {
    super();
    this.#parts = parts;
    this.record = record;
    this.log = new OutputLog(parts, { id: record.id, key: record.logKey, maxBytes: () => LOG_BYTES }, this);
  }

  get current(): Version {
    return this.record.versions.find(({ number }) => number === this.record.current) as Version;
  }

  /** As the config in force has it. One that has gone grants nothing. */
  get policy(): Policy {
    const { current: config } = this.#parts.config;
    const { policy: name } = this.current;
    return config.policies.find((policy) => policy.name === name) ?? asConfigured({ ...DEFAULT_POLICY, name }, config);
  }

  get network(): CallerNetwork {
    return this.current.secrets.network;
  }

  /** Why it may not run. */
  get barrier(): string | undefined {
    const { verdict, reason } = decide(this.policy, { type: 'deploy' });
    return verdict === 'deny' ? reason : this.record.stopped;
  }

  get state(): DeploymentStatus['state'] {
    if (this.record.frozen !== undefined) return 'frozen';
    if (this.barrier !== undefined) return 'stopped';
    if (!this.serving || this.serving.death !== undefined) return 'restarting';
    return this.serving.sandbox.record.paused ? 'idle' : 'running';
  }

  get status(): DeploymentStatus {
    const { id, name, restarts, frozen, createdAtMs } = this.record;
    const { state, serving } = this;
    const problems = {
      frozen: `It was frozen because ${frozen}`,
      stopped: this.barrier,
      restarting: serving?.death ?? this.problem,
    };
    return {
      ...{ id, name, state, restarts },
      problem: state === 'running' || state === 'idle' ? undefined : problems[state],
      version: this.#describe(this.current),
      sandbox: serving?.sandbox.record.id,
      createdAt: new Date(createdAtMs).toISOString(),
    };
  }

  /** Newest first. */
  get versions(): DeploymentVersion[] {
    return this.record.versions.map((version) => this.#describe(version)).reverse();
  }

  /** It wakes the deployment, or waits for its restart. Strangers may read its errors, so they give no reasons. */
  async lease(signal: AbortSignal): Promise<Lease> {
    for (let giveUpAt: number | undefined; ; ) {
      const { state } = this;
      if (this.isRemoved) throw new StockadeError('not_found', 'The deployment has been removed');
      if (state === 'frozen' || state === 'stopped') throw this.#unavailable(`is ${state}`);
      const lease = state === 'restarting' ? undefined : await this.serving?.lease();
      if (lease) return lease;
      giveUpAt ??= Date.now() + MAX_WAIT_MS;
      await this.#awaitRestart(giveUpAt, signal);
    }
  }

  logs(reading: Reading): AsyncGenerator<Excerpt> {
    return this.log.excerpts(reading, () => this.isRemoved);
  }

  /** Stores a change, and then makes it. `change` may refuse by throwing, and `then` is part of the same step. */
  save(change: () => Partial<DeploymentRecord>, then?: () => void): Promise<void> {
    const { rows, store, log } = this.#parts;
    return this.#writes.run(this, async () => {
      if (this.isRemoved) throw new StockadeError('not_found', `The deployment ${this.record.name} has been removed`);
      const made = change();
      await rows.put({ ...this.record, ...made });
      // The row is the truth from here on, whether or not the disk takes it at once.
      await store.sync().catch((error) => log(`the deployment ${this.record.name} was not synced`, error));
      Object.assign(this.record, made);
      then?.();
      this.changed();
    });
  }

  /** For what holds whether or not it can be stored. */
  note(change: Partial<DeploymentRecord>): void {
    Object.assign(this.record, change);
    this.changed();
    this.save(() => ({})).catch(
      (error) => this.isRemoved || this.#parts.log(`the deployment ${this.record.name} was not stored`, error),
    );
  }

  deleteRow(): Promise<void> {
    return this.#writes.run(this, async () => {
      await this.#parts.rows.delete(this.record.id);
      this.isRemoved = true;
      this.changed();
    });
  }

  event(type: EventType, actor: string | undefined, message: string, details?: object): AuditEvent {
    const { name: deployment, project } = this.record;
    return { type, project, actor, message, details: { deployment, ...details } };
  }

  async #awaitRestart(giveUpAt: number, signal: AbortSignal): Promise<void> {
    if (this.#waiting >= MAX_WAITING) throw this.#unavailable(`is restarting, and ${MAX_WAITING} requests wait for it`);
    this.#waiting++;
    const overdue = AbortSignal.timeout(Math.max(giveUpAt - Date.now(), 0));
    try {
      await this.until(() => this.state !== 'restarting' || this.isRemoved, AbortSignal.any([signal, overdue]));
    } catch (error) {
      throw overdue.aborted ? this.#unavailable(`did not restart within ${formatDuration(MAX_WAIT_MS)}`) : error;
    } finally {
      this.#waiting--;
    }
  }

  #unavailable(what: string): StockadeError {
    return new StockadeError('unavailable', `The deployment ${this.record.name} ${what}`);
  }

  #describe(version: Version): DeploymentVersion {
    return { number: version.number, current: version.number === this.record.current, ...describeVersion(version) };
  }
}
