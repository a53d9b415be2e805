import { StockadeError } from '../core/errors.ts';
import type { SandboxId } from '../core/ids.ts';
import type { CallerNetwork } from '../policy/network.ts';
import type { Limits, Policy } from '../policy/policy.ts';
import type { Holder } from '../secrets/secrets.ts';
import type { Ending, SandboxRef, SandboxSpec } from '../worker/seam.ts';

/** What is stored of a sandbox, besides its deadline. The values of its variables are only in the sandbox itself. */
export interface SandboxRecord {
  id: SandboxId;
  epoch: number;
  project: string;
  template: string;
  image: string;
  slot: string;
  policy: Policy;
  limits: Limits;
  metadata: Record<string, string>;
  network: CallerNetwork;
  owner: Holder['owner'];
  tokens: Holder['tokens'];
  /** Completes "It was frozen because …". */
  frozen?: string;
  accessToken: string;
  trafficToken: string;
  startedAtMs: number;
  /** It lasts only as long as a client's connection, and so not past its server. */
  held: boolean;
}

/** What a worker is told of a sandbox. */
export function termsOf(record: Omit<SandboxRecord, 'slot' | 'startedAtMs'>): Omit<SandboxSpec, 'deadlineMs'> {
  const { id, epoch, image, policy, limits, network, frozen } = record;
  return { id, epoch, image, policy, limits, network, frozen: frozen !== undefined };
}

export const ABANDONED: Ending = { reason: 'killed', detail: 'the client that held it went away' };

/** A sandbox that was acknowledged. It is running until `end`, and nothing follows that. */
export class Sandbox {
  readonly record: SandboxRecord;
  readonly ref: SandboxRef;
  deadlineMs: number;
  /** The size of the requests to it that the server is holding. */
  requestBytes = 0;
  /** What calls fail with once it has ended. */
  gone: StockadeError | undefined;
  readonly #termsObservers = new Set<() => void>();
  readonly #observers = new Set<(gone: StockadeError) => void>();

  constructor(record: SandboxRecord, deadlineMs: number) {
    this.record = record;
    this.ref = { id: record.id, epoch: record.epoch };
    this.deadlineMs = deadlineMs;
  }

  /** Gives the function that stops observing. */
  onEnd(observer: (gone: StockadeError) => void): () => void {
    if (this.gone) observer(this.gone);
    else this.#observers.add(observer);
    return () => void this.#observers.delete(observer);
  }

  get frozen(): string | undefined {
    return this.record.frozen;
  }

  /** Tells when its policy, its caller's network rules or its being frozen have changed. */
  onTerms(observer: () => void): () => void {
    this.#termsObservers.add(observer);
    return () => void this.#termsObservers.delete(observer);
  }

  change(change: Partial<SandboxRecord>): void {
    Object.assign(this.record, change);
    for (const observer of this.#termsObservers) observer();
  }

  end(ending: Ending): void {
    this.gone = new StockadeError('sandbox_gone', describeEnding(ending));
    for (const observer of this.#observers) observer(this.gone);
    this.#observers.clear();
  }
}

export function describeEnding({ detail }: Ending): string {
  return `The sandbox ended because ${detail}`;
}
