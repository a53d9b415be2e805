import type { Caller } from '../access/caller.ts';
import { requireMinimumTier } from '../access/minimum-tier.ts';
import type { HeldLayer } from '../catalogue/storage.ts';
import type { GuestCall } from '../channel/guest-call.ts';
import type { Operation, Requests } from '../channel/protocol.ts';
import type { BytesKind } from '../core/frames.ts';
import type { Image, Shown, VolumeMount } from '../core/image.ts';
import { GiB } from '../core/units.ts';
import { enforce } from '../policy/decide.ts';
import type { CallerNetwork } from '../policy/network.ts';
import { DEFAULT_POLICY, type Limits, NO_GRANTS, type Policy } from '../policy/policy.ts';
import type { CommandEnd, Commands } from './commands.ts';
import { newIdentity } from './creation.ts';
import type { Guests, Visit } from './guests.ts';
import { requireNetwork } from './network-request.ts';
import { type Draft, KILL_ON_TIMEOUT, type Sandbox } from './sandbox.ts';
import { ERRAND_POLICY, type Sandboxes, type SandboxesParts } from './sandboxes.ts';
import { grantSession } from './session-grant.ts';

export interface WorkbenchRequest {
  project: string;
  actor?: Caller;
  /** Completes "Creating a sandbox for …". */
  purpose: string;
  image: Image;
  /** Unset: root, no network, and no share of the project's quota. Whoever opens many of those must bound them. */
  policy?: Policy;
  /** Lower than the policy's, which apply otherwise. */
  limits?: Limits;
  /** It is a session by itself, as a caller's sandbox would be. */
  isSession?: boolean;
  network?: CallerNetwork;
  env?: Record<string, string>;
  /** The pulled images in it, which the policy must allow. */
  origins?: string[];
  volumes?: (VolumeMount & { name?: string })[];
  diskBytes?: number;
  show?: Shown;
  /** For a review. It takes no share of the project's quota. */
  sealed?: true;
  /** In a cluster, the worker on which it must run. */
  worker?: string;
  /** The id under which its disk, which is blank at first, is kept. */
  disk?: string;
  /** Closes it. */
  signal: AbortSignal;
}

export interface WorkbenchesParts extends SandboxesParts {
  sandboxes: Sandboxes;
  guests: Guests;
  commands: Commands;
}

const ERRAND: Policy = {
  ...DEFAULT_POLICY,
  ...NO_GRANTS,
  name: ERRAND_POLICY,
  previews: 'none',
  limits: { ...DEFAULT_POLICY.limits, memoryBytes: GiB, processes: 64 },
};

/** A sandbox in which the server does work of its own, on bytes that it must not parse itself. */
export class Workbench {
  readonly sandbox: Sandbox;
  readonly visit: Visit;
  readonly #parts: WorkbenchesParts;

  constructor(parts: WorkbenchesParts, visit: Visit) {
    this.#parts = parts;
    this.visit = visit;
    this.sandbox = visit.sandbox;
    const close = (): void => void this.close();
    visit.signal.addEventListener('abort', close);
    this.sandbox.onEnd(() => visit.signal.removeEventListener('abort', close));
    if (visit.signal.aborted) close();
  }

  call<O extends Operation>(operation: O, request: Requests[O]): Promise<GuestCall<O>> {
    return this.#parts.guests.call(this.visit, operation, request);
  }

  async run(
    request: Pick<Requests['start'], 'user' | 'config' | 'timeoutMs'>,
    onOutput: (kind: BytesKind, bytes: Buffer) => void | Promise<void>,
  ): Promise<CommandEnd> {
    const command = await this.#parts.commands.start(this.visit, { ...request, stdin: false });
    for (let next = await command.next(); ; next = await command.next()) {
      if (next.kind === 'end') return next.end;
      await onOutput(next.kind, next.bytes);
    }
  }

  /** What it has changed so far. */
  commit(id?: string): Promise<HeldLayer> {
    return this.#parts.storage.capture({ sandbox: this.sandbox.ref }, id);
  }

  close(): Promise<void> {
    return this.#parts.sandboxes.ended(this.sandbox.ref, { reason: 'killed', detail: 'its work was over' });
  }
}

/** Workbenches are sandboxes like any other, with a gate, limits and a record. Lists leave them out, and they die with the server. */
export class Workbenches {
  readonly #parts: WorkbenchesParts;

  constructor(parts: WorkbenchesParts) {
    this.#parts = parts;
  }

  async open(request: WorkbenchRequest): Promise<Workbench> {
    const { project, actor, purpose, image, network = {}, env = {}, origins = [], volumes = [], signal } = request;
    if (request.policy) requireMinimumTier(request.policy, { key: actor });
    const given = request.policy ?? ERRAND;
    const limits = request.limits ?? { ...given.limits, diskBytes: request.diskBytes ?? given.limits.diskBytes };
    const policy = request.policy ?? { ...ERRAND, limits };
    const identity = newIdentity();
    const draft: Draft = {
      ...identity,
      session: request.isSession ? grantSession({ id: identity.id }) : undefined,
      ...{ project, purpose, policy, limits, network, env },
      ...{ template: '', version: '', metadata: {}, tokens: {}, lifecycle: KILL_ON_TIMEOUT, held: true },
      environment: { image, env: {}, origins },
      volumes: volumes.map((mount) => ({ name: '', ...mount })),
      disk: request.disk,
      shown: request.show,
      sealed: request.sealed,
      owner: { id: actor?.id ?? '', role: actor?.role ?? 'runner' },
    };
    const decision = enforce(policy, { type: 'use', limits });
    requireNetwork(this.#parts.secrets, draft);
    const sandbox = await this.#parts.sandboxes.launch(
      draft,
      actor?.id,
      { timeoutMs: limits.lifetimeMs, signal, worker: request.worker },
      { decision },
    );
    return new Workbench(this.#parts, { sandbox, actor: actor?.id, signal });
  }

  async use<T>(request: WorkbenchRequest, work: (bench: Workbench) => Promise<T>): Promise<T> {
    const bench = await this.open(request);
    try {
      return await work(bench);
    } finally {
      await bench.close();
    }
  }
}
