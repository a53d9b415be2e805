import { setTimeout as sleep } from 'node:timers/promises';
import { type Caller, requireOwner } from '../access/caller.ts';
import type { EventType } from '../audit/event.ts';
import { formatDuration } from '../core/units.ts';
import { backOffMs } from '../sandboxes/kept-command.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import type { DeploymentRecord, Version } from './deployment-record.ts';
import { HostedDeployment } from './hosted-deployment.ts';
import type { Instance } from './instance.ts';
import { Instances, Unhealthy } from './instances.ts';
import type { DeploymentParts, Watcher } from './parts.ts';

/** One that has lasted this long starts the back-off anew. */
const STEADY_MS = 60_000;
/** While it drains for a version that cannot run beside it, new requests wait. */
const MAKE_WAY_MS = 5000;
const RETRY_MS = 1000;
const REPEATS_IN_FULL = 20;

type Change = () => Partial<DeploymentRecord>;

/** Keeps a deployment's current version serving, and swaps another in. */
export class Supervisor {
  readonly deployment: HostedDeployment;
  readonly #parts: DeploymentParts;
  readonly #instances: Instances;
  #interruption = new AbortController();
  #step: Promise<unknown> = Promise.resolve();
  #failures = 0;
  #isStandingBy = false;
  #isClosed = false;

  constructor(parts: DeploymentParts, record: DeploymentRecord) {
    this.#parts = parts;
    this.deployment = new HostedDeployment(parts, record);
    this.#instances = new Instances(parts, this.deployment);
  }

  /** `left` is the sandbox that served under the last server. */
  begin(left?: Sandbox): void {
    const { deployment } = this;
    if (left) this.#serve(this.#instances.adopt(deployment.current, left));
    else if (!deployment.serving) deployment.problem = 'Its sandbox ended while the server was down';
    void this.#run();
  }

  /** One at a time. If it fails, the current version serves on. */
  async swap(version: Version, owner: Caller, change: Change, watcher: Watcher, makesWay = false): Promise<void> {
    try {
      if (makesWay || this.#instances.mustMakeWayFor(version)) await this.#makeWay();
      await this.#bringUp(version, owner, change, watcher);
      this.#failures = 0;
    } finally {
      this.#isStandingBy = false;
      this.deployment.changed();
    }
  }

  /** Serves the same version from a new sandbox, and resolves when the old has ended. Call it in turn with `swap`. */
  async relocate(signal: AbortSignal): Promise<void> {
    const { record, current } = this.deployment;
    const owner = requireOwner(this.#parts.keys.find(record.owner), record.owner, 'last deployed or restarted it');
    this.#tell('deployment.restart', `Restarting ${record.name} elsewhere, because its worker is being drained`);
    // A volume is on one worker at a time.
    const makesWay = this.deployment.serving?.sandbox.record.volumes.some(({ volume }) => 'stored' in volume);
    await this.swap(current, owner, () => ({}), { signal }, makesWay);
    await this.#instances.retired();
  }

  /** With no reason to end it, the sandbox that serves runs on, for the next server. */
  async close(endBecause?: string): Promise<void> {
    this.#isClosed = true;
    await this.#interrupt();
    if (endBecause) this.#retire(0, endBecause);
    else this.deployment.serving?.leave();
    await this.#instances.retired(0);
  }

  async #run(): Promise<void> {
    while (!this.#isClosed) {
      const { signal } = (this.#interruption = new AbortController());
      const { serving, record } = this.deployment;
      this.#step = (serving ? this.#watch(serving, signal) : this.#restart(signal)).catch(async (error) => {
        if (signal.aborted) return;
        this.#parts.log(`the deployment ${record.name} is held up`, error);
        await sleep(RETRY_MS);
      });
      await this.#step;
    }
  }

  #interrupt(): Promise<unknown> {
    this.#interruption.abort();
    return this.#step;
  }

  async #watch(instance: Instance, signal: AbortSignal): Promise<void> {
    const { deployment } = this;
    await deployment.until(() => instance.death ?? deployment.barrier, signal);
    if (deployment.serving !== instance) return;
    if (instance.death === undefined) {
      this.#tell('deployment.stop', `Stopping ${deployment.record.name}. ${deployment.barrier}`);
      deployment.problem = undefined;
      return this.#retire(0, 'its policy no longer allows the deployment');
    }
    deployment.serving = undefined;
    if (Date.now() - instance.startedAtMs > STEADY_MS) this.#failures = 0;
    this.#noteFailure(instance.death);
    await this.#instances.end(instance, 'its deployment needs a new one');
  }

  async #restart(signal: AbortSignal): Promise<void> {
    const { deployment } = this;
    const { record } = deployment;
    const mayStart = (): boolean => deployment.state === 'restarting' && !this.#isStandingBy;
    await deployment.until(mayStart, signal);
    await sleep(this.#backOffMs, undefined, { signal });
    if (!mayStart()) return;
    try {
      const owner = requireOwner(this.#parts.keys.find(record.owner), record.owner, 'last deployed or restarted it');
      await this.#bringUp(deployment.current, owner, () => ({}), { signal });
    } catch (error) {
      if (!signal.aborted) this.#noteFailure(Unhealthy.reasonOf(error));
    }
  }

  async #bringUp(version: Version, owner: Caller, change: Change, watcher: Watcher): Promise<void> {
    const { deployment } = this;
    const instance = await this.#instances.start(version, owner, watcher);
    const { id: sandbox } = instance.sandbox.record;
    const message = `Version ${version.number} of ${deployment.record.name} serves from the sandbox ${sandbox}`;
    const event = deployment.event('deployment.switch', undefined, message, { version: version.number });
    const switchOver = (): Partial<DeploymentRecord> => {
      watcher.signal.throwIfAborted();
      return { ...change(), current: version.number, sandbox };
    };
    try {
      await this.#parts.audit.record({ ...event, sandbox });
      await deployment.save(switchOver, () => {
        this.#retire(deployment.serving?.version.drainMs ?? 0, 'its deployment has a new one');
        this.#serve(instance);
        deployment.log.notice({ type: event.type, message });
        this.#interruption.abort();
      });
    } catch (error) {
      await this.#instances.end(instance, 'its deployment did not switch to it');
      throw error;
    }
  }

  async #makeWay(): Promise<void> {
    this.#isStandingBy = true;
    this.deployment.problem = 'It has made way for a sandbox with which it cannot share a volume';
    this.#retire(this.deployment.current.drainMs, 'its deployment needs its volume for a new one');
    await this.#interrupt();
    // A restart may have come through meanwhile.
    this.#retire(0, 'its deployment needs its volume for a new one');
    await this.#instances.retired(MAKE_WAY_MS);
  }

  #serve(instance: Instance): void {
    this.deployment.serving = instance;
    instance.serve();
  }

  #retire(drainMs: number, detail: string): void {
    const { serving } = this.deployment;
    this.deployment.serving = undefined;
    if (serving) this.#instances.retire(serving, drainMs, detail);
  }

  /** The first restart is at once. */
  get #backOffMs(): number {
    return this.#failures > 1 ? backOffMs(this.#failures - 1) : 0;
  }

  #noteFailure(why: string): void {
    const { deployment } = this;
    const { record } = deployment;
    this.#failures++;
    deployment.problem = why;
    const isFrozen = record.frozen !== undefined;
    if (!isFrozen) deployment.note({ restarts: record.restarts + 1 });
    const when = this.#backOffMs > 0 ? `in ${formatDuration(this.#backOffMs)}` : 'now';
    this.#tell('deployment.exit', `${why}. ${isFrozen ? 'It stays frozen' : `Restarting ${record.name} ${when}`}`);
  }

  #tell(type: EventType, message: string): void {
    const { deployment } = this;
    const event = deployment.event(type, undefined, message, { version: deployment.record.current });
    this.#parts.audit.noteRepeatable(event, deployment.record.id, REPEATS_IN_FULL);
    deployment.log.notice({ type, message });
  }
}
