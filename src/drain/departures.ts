import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { Sandbox } from '../sandboxes/sandbox.ts';
import { eventOf } from '../sandboxes/sandbox-events.ts';
import type { Arrivals } from './arrivals.ts';
import type { DrainParts } from './parts.ts';
import { companiesOf, type Situation, type Way, wayOf } from './plan.ts';

/** A sandbox is stopped from its turn on, so more would only keep more of them waiting for the worker's disk. Deployments copy nothing. */
const AT_ONCE = 2;
const BETWEEN_STEPS_MS = 1000;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;

const OUTCOMES: Record<Way, string> = {
  memory: 'with its processes and files',
  files: 'with its files only: its processes end, and its start command runs again',
  paused: 'and leaving it paused',
  replace: 'by starting another for its deployment',
  end: 'by ending it',
};

/** Takes the sandboxes off one worker. */
export class Departures {
  readonly #parts: DrainParts;
  readonly #arrivals: Arrivals;
  readonly #worker: string;
  readonly #turns = new Semaphore(AT_ONCE);
  readonly #underWay = new Set<Sandbox>();
  readonly #failures = new WeakMap<Sandbox, { count: number; refusals: number; retryAtMs: number }>();
  #isCancelled = false;
  #benchSeenAt = -Infinity;

  constructor(parts: DrainParts, arrivals: Arrivals, worker: string) {
    this.#parts = parts;
    this.#arrivals = arrivals;
    this.#worker = worker;
  }

  /** Those with a slot on it, those whose only copy is on its disk, and those on their way out. */
  remaining(): Sandbox[] {
    const { depot, sandboxes } = this.#parts;
    const stored = depot.onlyOn(this.#worker).flatMap((disk) => [...sandboxes.index.needing(disk)]);
    return [...new Set([...sandboxes.index.on(this.#worker), ...stored, ...this.#underWay])];
  }

  /** A build that is between two steps has no sandbox, and its last layer may be on this worker alone. */
  get mayBeBuilding(): boolean {
    return performance.now() - this.#benchSeenAt < BETWEEN_STEPS_MS;
  }

  /** Those that have not begun to leave stay. */
  cancel(): void {
    this.#isCancelled = true;
  }

  /** Begins what is due, and does not wait for it. */
  advance(situation: Situation): void {
    const all = this.remaining();
    const wayFor = (sandbox: Sandbox): Way | undefined =>
      wayOf(sandbox.record, situation, this.#failures.get(sandbox)?.refusals ?? 0);
    const isReady = (sandbox: Sandbox): boolean =>
      !this.#underWay.has(sandbox) &&
      Date.now() >= (this.#failures.get(sandbox)?.retryAtMs ?? 0) &&
      wayFor(sandbox) !== undefined;
    if (all.some(({ record }) => record.purpose)) this.#benchSeenAt = performance.now();
    for (const { record } of all) if (record.purpose) void this.#parts.volumeBenches.letGo(record.volumes);
    for (const company of companiesOf(all.filter(({ record }) => !record.purpose))) {
      if (!company.every(isReady)) continue;
      for (const sandbox of company) this.#underWay.add(sandbox);

      const leave = (): Promise<unknown> =>
        Promise.all(company.map((sandbox) => this.#leave(sandbox, wayFor(sandbox))));
      const leaving = company.every(({ record }) => record.deployment) ? leave() : this.#turns.run(leave);
      this.#arrivals.holdBack(company, leaving);
      void leaving.finally(() => {
        for (const sandbox of company) this.#underWay.delete(sandbox);
      });
    }
  }

  async #leave(sandbox: Sandbox, way: Way | undefined): Promise<void> {
    if (!way || sandbox.gone || this.#isCancelled) return;
    const { audit, log } = this.#parts;
    const { record } = sandbox;
    const worker = this.#worker;
    try {
      const message = `Taking the sandbox off the worker ${worker}, which is being drained, ${OUTCOMES[way]}`;
      await audit.recordRepeatable(eventOf(record, 'sandbox.move', undefined, message, { worker, way }), way, 5);
      await this.#take(sandbox, way);
    } catch (error) {
      if (sandbox.gone || this.#isCancelled) return;
      const { code, message } = StockadeError.from(error);
      const { count = 0, refusals = 0 } = this.#failures.get(sandbox) ?? {};
      // Its files alone would not get past an outage either.
      const isOutage = way === 'memory' && (code === 'unavailable' || code === 'timeout');
      const retryAtMs = Date.now() + Math.min(FIRST_RETRY_MS * 2 ** count, MAX_RETRY_MS);
      this.#failures.set(sandbox, { count: count + 1, refusals: refusals + Number(!isOutage), retryAtMs });
      log(`${record.id} has not left the worker ${worker} yet: ${message}`);
    }
  }

  async #take(sandbox: Sandbox, way: Way): Promise<void> {
    const { deployments, lives, sandboxes } = this.#parts;
    const why = `its worker ${this.#worker} was drained`;
    if (way === 'replace') return deployments.relocate(sandbox);
    if (way === 'end') return sandboxes.ended(sandbox.ref, { reason: 'lost', detail: why });
    return way === 'paused' ? lives.evacuate(sandbox, why) : lives.setAside(sandbox, { memory: way === 'memory' });
  }
}
