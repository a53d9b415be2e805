import { type Caller, requireRole } from '../access/caller.ts';
import { choosePolicy } from '../access/policy-choice.ts';
import type { Projects } from '../access/projects.ts';
import type { Approvals } from '../approvals/approvals.ts';
import type { AuditLog } from '../audit/audit-log.ts';
import type { LiveConfig } from '../config/live-config.ts';
import { StockadeError } from '../core/errors.ts';
import { newSandboxId, randomHex } from '../core/ids.ts';
import type { Logger } from '../core/logger.ts';
import { isOperator } from '../core/roles.ts';
import { withUndo } from '../core/undo-stack.ts';
import { enforce } from '../policy/decide.ts';
import type { CallerNetwork } from '../policy/network.ts';
import type { Secrets } from '../secrets/secrets.ts';
import type { Store } from '../store/store.ts';
import { type Ending, type SandboxRef, TIMED_OUT, type Worker } from '../worker/seam.ts';
import { Admission } from './admission.ts';
import { asConfigured, Changes } from './changes.ts';
import type { CreateRequest } from './create-request.ts';
import { describeNetwork, requireNetwork } from './network-request.ts';
import { Quotas } from './quotas.ts';
import { ABANDONED, Sandbox, termsOf } from './sandbox.ts';
import { endEvent, eventOf } from './sandbox-events.ts';
import { SandboxRows } from './sandbox-rows.ts';

export interface SandboxesParts {
  config: LiveConfig;
  store: Store;
  audit: AuditLog;
  projects: Projects;
  secrets: Secrets;
  approvals: Approvals;
  worker: Worker;
  /** The image of each template. */
  images: ReadonlyMap<string, string>;
  log: Logger;
}

/** How long after a sandbox's end its worker may still send records of it. */
const LAST_RECORDS_MS = 5000;
const KILLED: Ending = { reason: 'killed', detail: 'it was killed' };
const LOST: Ending = { reason: 'lost', detail: 'it was lost while the server was down' };

/** The lifecycle: starting, running, ended. Each step is recorded before it is taken, and stored before it is acknowledged. */
export class Sandboxes {
  readonly quotas = new Quotas();
  readonly #parts: SandboxesParts;
  readonly #rows: SandboxRows;
  readonly #admission: Admission;
  readonly #changes: Changes;
  readonly #ending = new Map<string, Sandbox>();
  readonly #running = new Map<string, Sandbox>();
  readonly #creating = new Set<Promise<Sandbox>>();

  constructor(parts: SandboxesParts) {
    this.#parts = parts;
    this.#rows = new SandboxRows(parts.store, parts.secrets);
    this.#changes = new Changes(parts, this.#rows);
    parts.config.onChange(() => Promise.all(this.all().map((sandbox) => this.#changes.followConfig(sandbox))));
    this.#admission = new Admission(parts.config.current.host.queue);
  }

  /** Finds the sandboxes that the last server left, and records the end of those that are gone. */
  async recover(): Promise<void> {
    const stored = await this.#rows.all();
    for (const sandbox of stored) {
      sandbox.change({ policy: asConfigured(sandbox.record.policy, this.#parts.config.current) });
      this.#running.set(sandbox.record.id, sandbox);
      this.quotas.count(sandbox.record.project, sandbox.record.limits);
    }
    const kept = stored.filter(({ record }) => !record.held);
    const specs = kept.map(({ record, deadlineMs }) => ({ ...termsOf(record), deadlineMs, slot: record.slot }));
    const alive = new Set(await this.#parts.worker.recover(specs));
    for (const { ref, record, deadlineMs } of stored) {
      if (!alive.has(ref.id))
        await this.ended(ref, record.held ? ABANDONED : deadlineMs <= Date.now() ? TIMED_OUT : LOST);
    }
  }

  create(caller: Caller, request: CreateRequest, signal: AbortSignal): Promise<Sandbox> {
    const creating = this.#create(caller, request, signal);
    this.#creating.add(creating);
    return creating.finally(() => this.#creating.delete(creating));
  }

  /** Resolves when every create has either been stored or undone. */
  async settle(): Promise<void> {
    await Promise.allSettled(this.#creating);
  }

  async #create(caller: Caller, request: CreateRequest, signal: AbortSignal): Promise<Sandbox> {
    const { audit, config, projects, secrets, worker } = this.#parts;
    const configured = config.current;
    requireRole(caller, 'runner', 'admin');
    const project = projects.get(caller.project);
    const policy = choosePolicy(configured, project, caller, request.policy);
    const { metadata, network, env, cpus = policy.limits.cpus, memoryBytes = policy.limits.memoryBytes } = request;
    const template = request.template.replace(/:default$/, '');
    const image = this.#imageOf(template);
    const limits = { ...policy.limits, cpus, memoryBytes };
    const timeoutMs = request.timeoutMs ?? Math.min(request.defaultTimeoutMs, limits.lifetimeMs);
    const decision = enforce(policy, {
      type: 'use',
      limits: { ...limits, lifetimeMs: Math.max(timeoutMs, request.minTimeoutMs ?? 0) },
    });
    const access = { accessToken: randomHex(40), trafficToken: randomHex(40) };
    const draft = {
      id: newSandboxId(),
      epoch: 1,
      project: project.id,
      template,
      image,
      policy,
      limits,
      metadata,
      network,
      held: request.held ?? false,
      owner: { id: caller.id, role: caller.role },
      tokens: request.tokens ?? {},
      ...access,
    };
    requireNetwork(secrets, draft);
    const e2bVariables = { E2B_SANDBOX: 'true', E2B_SANDBOX_ID: draft.id, E2B_TEMPLATE_ID: template };

    return withUndo(async (undo) => {
      this.quotas.take(project, limits);
      undo(() => this.quotas.release(project.id, limits));
      const details = {
        template,
        image,
        limits,
        timeoutMs,
        metadata,
        envNames: Object.keys(env),
        network: describeNetwork(network),
        tokens: request.tokens,
        decision,
      };
      await audit.record(
        eventOf(
          draft,
          'sandbox.create',
          caller.id,
          `Creating a sandbox from ${template} under the policy ${policy.name}`,
          details,
        ),
      );
      undo(() => audit.note(endEvent(draft, { reason: 'failed', detail: 'it could not be started' })));
      const start = async (): Promise<Sandbox> => {
        const started = await worker.start({ ...termsOf(draft), timeoutMs, env: { ...e2bVariables, ...env } });
        return new Sandbox({ ...draft, ...started }, started.startedAtMs + timeoutMs);
      };
      const sandbox = await this.#admission.run(project.id, start, signal);
      undo(() => worker.stop(sandbox.ref));
      // A caller that has hung up will never learn the id.
      signal.throwIfAborted();
      this.#running.set(draft.id, sandbox);
      undo(() => this.#running.delete(draft.id));
      await this.#rows.insert(sandbox);
      if (config.current !== configured) await this.#changes.followConfig(sandbox);
      return sandbox;
    });
  }

  /** Whatever the project. Only for callers that go on to check a token. */
  find(id: string): Sandbox | undefined {
    return this.#running.get(id);
  }

  /** One that ended moments ago. */
  justEnded(id: string): Sandbox | undefined {
    return this.#ending.get(id);
  }

  all(): Sandbox[] {
    return [...this.#running.values()];
  }

  /** Another project's sandbox looks just like one that does not exist. */
  get(caller: Caller, id: string): Sandbox {
    requireRole(caller, 'runner', 'admin');
    const sandbox = this.#running.get(id);
    if (sandbox?.record.project === caller.project) return sandbox;
    // Under no project, so that only operators learn that the id exists.
    const attempt = {
      type: 'refusal' as const,
      sandbox: id,
      actor: caller.id,
      message: 'The sandbox belongs to another project',
    };
    if (sandbox) this.#parts.audit.noteRepeatable(attempt, '', 20);
    throw new StockadeError('not_found', `The sandbox ${id.slice(0, 64)} was not found`, {
      hint: 'It may have been killed, or reached its timeout.',
    });
  }

  list(caller: Caller): Sandbox[] {
    requireRole(caller, 'runner', 'admin');
    return this.all().filter(({ record }) => record.project === caller.project);
  }

  /** Makes the sandbox last at least `timeoutMs` more. A default is cut to the policy's lifetime; a wish is refused. */
  async connect(caller: Caller, id: string, timeout: { ms: number; isDefault: boolean }): Promise<Sandbox> {
    const sandbox = this.get(caller, id);
    const { startedAtMs, limits } = sandbox.record;
    const wanted = Math.min(Date.now() + timeout.ms, timeout.isDefault ? startedAtMs + limits.lifetimeMs : Infinity);
    await this.#parts.audit.recordRepeatable(
      eventOf(sandbox.record, 'sandbox.connect', caller.id, 'Connected'),
      '',
      100,
    );
    if (wanted > sandbox.deadlineMs) await this.#setDeadline(caller, sandbox, wanted);
    return sandbox;
  }

  /** The deadline may move either way. */
  setTimeout(caller: Caller, id: string, timeoutMs: number): Promise<void> {
    return this.#setDeadline(caller, this.get(caller, id), Date.now() + timeoutMs);
  }

  setNetwork(caller: Caller, id: string, network: CallerNetwork): Promise<void> {
    return this.#changes.setNetwork(caller, this.get(caller, id), network);
  }

  /** For alerts. `why` completes "It was frozen because …". */
  async freeze(id: string, why: string): Promise<void> {
    const sandbox = this.find(id);
    if (sandbox) await this.#changes.setFrozen(sandbox, why, undefined);
  }

  freezeFor(caller: Caller, id: string): Promise<void> {
    return this.#changes.setFrozen(this.#overseen(caller, id), `the key ${caller.id} asked for that`, caller.id);
  }

  /** The program that drives a sandbox may be as hijacked as the sandbox, so its key cannot undo a freeze. */
  thaw(caller: Caller, id: string): Promise<void> {
    requireRole(caller, 'admin');
    return this.#changes.setFrozen(this.#overseen(caller, id), undefined, caller.id);
  }

  /** Operators get the alerts of all projects, and so may act on the sandboxes of any. */
  #overseen(caller: Caller, id: string): Sandbox {
    return (isOperator(caller) ? this.find(id) : undefined) ?? this.get(caller, id);
  }

  async kill(caller: Caller, id: string): Promise<void> {
    const sandbox = this.get(caller, id);
    await this.#parts.audit.record(endEvent(sandbox.record, KILLED, caller.id));
    await this.#finish(sandbox, KILLED);
  }

  /** For ends that nobody asked for, which happen even if they cannot be recorded. */
  async ended({ id, epoch }: SandboxRef, ending: Ending): Promise<void> {
    const sandbox = this.#running.get(id);
    if (sandbox?.record.epoch !== epoch) return;
    this.#parts.audit.note(endEvent(sandbox.record, ending));
    await this.#finish(sandbox, ending).catch((error) => this.#parts.log(`${id} was not removed`, error));
  }

  async #finish(sandbox: Sandbox, ending: Ending): Promise<void> {
    const { id, project, limits } = sandbox.record;
    if (!this.#running.delete(id)) return;
    sandbox.end(ending);
    this.quotas.release(project, limits);
    this.#parts.approvals.withdraw(id);
    this.#ending.set(id, sandbox);
    setTimeout(() => this.#ending.delete(id), LAST_RECORDS_MS).unref();
    await Promise.all([this.#parts.worker.stop(sandbox.ref), this.#rows.delete(id)]);
    this.#admission.pump();
  }

  async #setDeadline(caller: Caller, sandbox: Sandbox, deadlineMs: number): Promise<void> {
    const { record, ref } = sandbox;
    const decision = enforce(record.policy, { type: 'use', limits: { lifetimeMs: deadlineMs - record.startedAtMs } });
    const message = `Moving the deadline to ${new Date(deadlineMs).toISOString()}`;
    await this.#parts.audit.recordRepeatable(
      eventOf(record, 'sandbox.deadline', caller.id, message, { deadlineMs, decision }),
      '',
      100,
    );
    await this.#rows.setDeadline(record.id, deadlineMs);
    sandbox.deadlineMs = deadlineMs;
    await this.#parts.worker.setDeadline({ ...ref, deadlineMs });
  }

  #imageOf(template: string): string {
    const { images } = this.#parts;
    const image = images.get(template);
    if (image) return image;
    throw new StockadeError('not_found', `The template "${template}" was not found`, {
      hint: `This server has ${[...images.keys()].join(', ')}.`,
    });
  }
}
