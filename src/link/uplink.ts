import { setTimeout as sleep } from 'node:timers/promises';
import { StockadeError } from '../core/errors.ts';
import type { Logger } from '../core/logger.ts';
import type { GateEvent } from '../gate/outside.ts';
import type { Control } from '../worker/seam.ts';
import { controlOf } from '../worker/socket-seam.ts';

export type Send = (method: string, argument: unknown) => Promise<unknown>;

/** For this long after a link is lost, a call waits for the next. A take-over is shorter. */
const TAKE_OVER_MS = 5000;
const DELIVERY_WAIT_MS = 5000;

/** How many reports are kept, in the order in which they are sent. No flood of one kind pushes out another. */
const LANES = { events: 4000, readings: 4000, endings: 8192, pauses: 8192 };
type Lane = keyof typeof LANES;

interface Report {
  method: string;
  argument: unknown;
}

/** Unset for a call that needs its answer. Only what is allowed must be on record before it happens. */
function laneOf(method: keyof Control, argument: unknown): Lane | undefined {
  if (method === 'record') return (argument as GateEvent).type === 'network.allow' ? undefined : 'events';
  return ({ withdraw: 'events', used: 'readings', ended: 'endings', expired: 'pauses' } as const)[method as 'used'];
}

const mayPassLater = (error: unknown): boolean => ['unavailable', 'exhausted'].includes(StockadeError.from(error).code);

/** The one `Control` that a worker has for its whole life, over whichever link is up. */
export class Uplink {
  readonly control = controlOf((method, argument) => this.#call(method, argument));
  readonly #log: Logger;
  /** A report stays here until it has been answered. */
  readonly #kept: Record<Lane, Set<Report>> = {
    events: new Set(),
    readings: new Set(),
    endings: new Set(),
    pauses: new Set(),
  };
  #dropped = 0;
  #send: Send | undefined;
  #isReconciled = false;
  #wait: { over: Promise<unknown>; end(): void } | undefined;

  constructor(log: Logger) {
    this.#log = log;
  }

  /** Sends what was kept, and resolves when the leader has heard of the sandboxes that have ended. */
  async attach(send: Send): Promise<void> {
    if (this.#send === send) return;
    this.#send = send;
    this.#wait?.end();
    if (this.#dropped > 0) this.#log(`${this.#dropped} reports were dropped while this worker was cut off`);
    this.#dropped = 0;
    void this.#flush('events');
    void this.#flush('readings');
    await Promise.race([this.#flush('endings'), sleep(DELIVERY_WAIT_MS, undefined, { ref: false })]);
  }

  /** The leader answers a pause with calls of its own, which it cannot make while it reconciles. */
  reconciled(send: Send): void {
    if (this.#send !== send || this.#isReconciled) return;
    this.#isReconciled = true;
    void this.#flush('pauses');
  }

  detach(send: Send): void {
    if (this.#send !== send) return;
    this.#send = undefined;
    this.#isReconciled = false;
    let end!: () => void;
    const over = new Promise<void>((resolve) => {
      end = resolve;
      setTimeout(resolve, TAKE_OVER_MS).unref();
    });
    this.#wait = { over, end };
  }

  async #call(method: keyof Control, argument: unknown): Promise<unknown> {
    const lane = laneOf(method, argument);
    if (lane) return this.#report(lane, { method, argument });
    if (!this.#send) await this.#wait?.over;
    if (!this.#send)
      throw new StockadeError('unavailable', "This sandbox's worker is cut off from the control plane", {
        hint: 'Try again.',
      });
    try {
      return await this.#send(method, argument);
    } catch (error) {
      // Nobody waits for the answer any more, so nobody should be asked for it.
      if (method === 'ask' && mayPassLater(error)) {
        const { id, epoch, question } = argument as Parameters<Control['ask']>[0];
        this.control.withdraw({ id, epoch, question }).catch(() => {});
      }
      throw error;
    }
  }

  async #report(lane: Lane, report: Report): Promise<void> {
    const kept = this.#kept[lane];
    if (kept.size === LANES[lane]) {
      kept.delete(kept.values().next().value as Report);
      if (!this.#send) this.#dropped++;
    }
    kept.add(report);
    if (lane !== 'pauses' || this.#isReconciled) await this.#deliver(lane, report);
  }

  async #flush(lane: Lane): Promise<void> {
    await Promise.allSettled([...this.#kept[lane]].map((report) => this.#deliver(lane, report)));
  }

  async #deliver(lane: Lane, report: Report): Promise<void> {
    if (!this.#send) return;
    try {
      await this.#send(report.method, report.argument);
      this.#kept[lane].delete(report);
    } catch (error) {
      if (mayPassLater(error)) return;
      this.#kept[lane].delete(report);
      throw error;
    }
  }
}
