import type { HostSettings } from '../config/config.ts';
import { StockadeError } from '../core/errors.ts';

const MAX_STARTING = 128;
/** Memory also comes free when a command ends, and nothing announces that. */
const RETRY_MS = 100;

interface Waiter {
  /** Resolves to false if the host is still full. */
  attempt(): Promise<boolean>;
  refuse(error: unknown): void;
  giveUpAt: number;
  signal: AbortSignal;
}

/** Lets creates through to the worker. While the host is full they wait, and projects take turns. */
export class Admission {
  readonly #limits: HostSettings['queue'];
  /** In the order in which projects are next served. None is empty. */
  readonly #queues = new Map<string, Waiter[]>();
  #waiting = 0;
  #starting = 0;
  /** Set while the host is full. One waiter at a time then tries, so that the order holds. */
  #full: StockadeError | undefined;
  #probing = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: HostSettings['queue']) {
    this.#limits = limits;
  }

  /** `start` must fail with `exhausted`, having done nothing, when there is no room. */
  run<T>(project: string, start: () => Promise<T>, signal: AbortSignal): Promise<T> {
    return new Promise((resolve, refuse) => {
      const attempt = async (): Promise<boolean> => {
        try {
          resolve(await start());
        } catch (error) {
          if (error instanceof StockadeError && error.code === 'exhausted') {
            this.#full = error;
            return false;
          }
          refuse(error);
        }
        return true;
      };
      const waiter = { attempt, refuse, signal, giveUpAt: Date.now() + this.#limits.waitMs };
      if (this.#waiting === 0 && !this.#probing && this.#starting < MAX_STARTING) void this.#try(project, waiter);
      else this.#enqueue(project, waiter, 'last');
    });
  }

  /** Call when room may have come free. */
  pump(): void {
    while (this.#starting < MAX_STARTING && !this.#probing) {
      const [project, queue] = this.#queues.entries().next().value ?? [];
      if (project === undefined || !queue) return;
      const waiter = this.#remove(project, queue, 0);
      this.#probing = this.#full !== undefined;
      if (!this.#probing) this.#sendToBack(project);
      void this.#try(project, waiter, this.#probing);
    }
  }

  async #try(project: string, waiter: Waiter, isProbe = false): Promise<void> {
    this.#starting++;
    const through = await waiter.attempt();
    this.#starting--;
    if (isProbe) this.#probing = false;
    if (!through) return this.#enqueue(project, waiter, isProbe ? 'first' : 'last');
    if (isProbe) this.#sendToBack(project);
    if (this.#waiting === 0) this.#full = undefined;
    this.pump();
  }

  #enqueue(project: string, waiter: Waiter, place: 'first' | 'last'): void {
    const queue = this.#queues.get(project) ?? [];
    if (place === 'first') {
      queue.unshift(waiter);
      // A project whose only waiter was turned away keeps its turn.
      const others = [...this.#queues].filter(([other]) => other !== project);
      this.#queues.clear();
      for (const [key, value] of [[project, queue] as const, ...others]) this.#queues.set(key, value);
    } else {
      queue.push(waiter);
      this.#queues.set(project, queue);
    }
    // When the queue overflows, the project with the most in it loses its newest.
    if (++this.#waiting > this.#limits.size) {
      const [crowded, longest] = [...this.#queues].reduce(
        (most, next) => (next[1].length > most[1].length ? next : most),
        [project, queue],
      );
      this.#remove(crowded, longest, longest.length - 1).refuse(this.#refusal());
    }
    this.#timer ??= setInterval(() => this.#tick(), RETRY_MS);
  }

  #tick(): void {
    for (const [project, queue] of this.#queues) {
      for (const [index, { giveUpAt, signal }] of [...queue.entries()].reverse()) {
        if (signal.aborted || giveUpAt <= Date.now())
          this.#remove(project, queue, index).refuse(signal.reason ?? this.#refusal());
      }
    }
    this.pump();
    if (this.#waiting > 0 || this.#probing) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#full = undefined;
  }

  #sendToBack(project: string): void {
    const queue = this.#queues.get(project);
    this.#queues.delete(project);
    if (queue) this.#queues.set(project, queue);
  }

  #remove(project: string, queue: Waiter[], index: number): Waiter {
    const [waiter] = queue.splice(index, 1);
    if (queue.length === 0) this.#queues.delete(project);
    this.#waiting--;
    return waiter as Waiter;
  }

  #refusal(): StockadeError {
    return (
      this.#full ??
      new StockadeError('exhausted', 'Too many sandboxes are starting at once', { hint: 'Try again in a moment.' })
    );
  }
}
