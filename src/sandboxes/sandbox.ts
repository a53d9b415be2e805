import { StockadeError } from '../core/errors.ts';
import type { SandboxId } from '../core/ids.ts';
import type { Limits, Policy } from '../policy/policy.ts';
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
  /** As the caller gave them. They can only narrow, and with no network there is nothing to narrow. */
  network: { allowInternetAccess?: boolean; denyOut?: string[]; allowPublicTraffic?: boolean };
  accessToken: string;
  trafficToken: string;
  startedAtMs: number;
}

export function specOf(record: Omit<SandboxRecord, 'slot'>, deadlineMs: number): SandboxSpec {
  const { id, epoch, image, policy, limits } = record;
  return { id, epoch, image, policy, limits, deadlineMs };
}

/** A sandbox that was acknowledged. It is running until `end`, and nothing follows that. */
export class Sandbox {
  readonly record: SandboxRecord;
  readonly ref: SandboxRef;
  deadlineMs: number;
  /** What calls fail with once it has ended. */
  gone: StockadeError | undefined;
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

  end(ending: Ending): void {
    this.gone = new StockadeError('sandbox_gone', describeEnding(ending));
    for (const observer of this.#observers) observer(this.gone);
    this.#observers.clear();
  }
}

export function describeEnding({ detail }: Ending): string {
  return `The sandbox ended because ${detail}`;
}
