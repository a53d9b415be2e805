import { StockadeError } from '../core/errors.ts';
import type { Ending } from '../worker/seam.ts';
import { describeEnding, type Sandbox } from './sandbox.ts';

/** How long after a sandbox's end its worker may still send records of it. */
const LAST_RECORDS_MS = 5000;
const MAX_SURPRISES = 10_000;

/** What is remembered of sandboxes that have ended. Their logs have it for longer. */
export class Endings {
  readonly #latest = new Map<string, Sandbox>();
  /** The ends that their callers had no reason to expect, oldest first. */
  readonly #surprises = new Map<string, { project: string; ending: Ending }>();

  add(sandbox: Sandbox, ending: Ending): void {
    const { id, project, purpose } = sandbox.record;
    this.#latest.set(id, sandbox);
    setTimeout(() => this.#latest.delete(id), LAST_RECORDS_MS).unref();
    if (purpose || ['killed', 'lifetime'].includes(ending.reason)) return;
    this.#surprises.set(id, { project, ending });
    if (this.#surprises.size > MAX_SURPRISES) this.#surprises.delete(this.#surprises.keys().next().value as string);
  }

  /** One that ended moments ago. */
  justEnded(id: string): Sandbox | undefined {
    return this.#latest.get(id);
  }

  notFound(project: string, id: string): StockadeError {
    const known = this.#surprises.get(id);
    const hint =
      known?.project === project
        ? `${describeEnding(known.ending)}.`
        : 'It may have been killed, or reached its timeout.';
    return new StockadeError('not_found', `The sandbox ${id.slice(0, 64)} was not found`, { hint });
  }
}
