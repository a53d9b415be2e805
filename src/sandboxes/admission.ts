import type { HostSettings } from '../config/config.ts';
import { StockadeError } from '../core/errors.ts';

const MAX_STARTING = 128;
/** Memory also comes free when a command ends, and nothing announces that. */
const RETRY_MS = 100;

interface Waiter {
  /** Its place in the order of arrival. */
  ticket: number;
  start(): Promise<void>;
  refuse(error: unknown): void;
  giveUpAt: number;
  signal: AbortSignal;
}

/** One project's creates. */
interface Line {
  project: string;
  waiting: Waiter[];
  starting: number;
}

/** Lets creates through to the worker. While the host is full they wait, and projects take turns. */
export class Admission {
  readonly #limits: HostSettings['queue'];
  /** The project that was served last comes last. None is idle. */
  readonly #lines = new Map<string, Line>();
  #tickets = 0;
  #waiting = 0;
  #starting = 0;
  /**
   * Set from when the host says that it is full until nobody waits. A start then costs one of `tries`. A sign of room
   * earns one and a success two, so a full host is not pestered, and an empty one is soon back at full speed.
   */
  #full: { error: StockadeError; tries: number } | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(limits: HostSettings['queue']) {
    this.#limits = limits;
  }

  /** `start` must fail with `exhausted`, having done nothing, when there is no room. */
  run<T>(project: string, start: () => Promise<T>, signal: AbortSignal): Promise<T> {
    return new Promise((resolve, refuse) => {
      const line = this.#lines.get(project) ?? { project, waiting: [], starting: 0 };
      this.#lines.set(project, line);
      const giveUpAt = performance.now() + this.#limits.waitMs;
      this.#join(line, {
        ticket: this.#tickets++,
        start: async () => resolve(await start()),
        refuse,
        giveUpAt,
        signal,
      });
      this.#advance(line);
    });
  }

  /** Call when room may have come free. */
  pump(): void {
    if (this.#full) this.#full.tries ||= 1;
    this.#advance();
  }

  /** Starts all that may start, and trims what is left to the size of the queue. `joined` has just grown. */
  #advance(joined?: Line): void {
    while (this.#waiting > 0 && this.#starting < MAX_STARTING && this.#full?.tries !== 0) {
      const line = this.#busyLines().reduce((best, next) => (next.starting < best.starting ? next : best));
      if (line.waiting[0]?.signal.aborted) this.#turnAway(line, 0);
      else void this.#try(line);
    }
    if (joined && this.#waiting > this.#limits.size) {
      const longer = (most: Line, next: Line): Line => (next.waiting.length > most.waiting.length ? next : most);
      const crowded = this.#busyLines().reduce(longer, joined);
      this.#turnAway(crowded, crowded.waiting.length - 1);
    }
    if (this.#waiting > 0) {
      this.#timer ??= setInterval(() => this.#tick(), RETRY_MS);
    } else {
      clearInterval(this.#timer);
      this.#timer = undefined;
      this.#full = undefined;
    }
  }

  async #try(line: Line): Promise<void> {
    line.starting++;
    this.#starting++;
    if (this.#full) this.#full.tries--;
    const waiter = this.#leave(line, 0);
    const shortage = await waiter.start().catch((error) => {
      return error instanceof StockadeError && error.code === 'exhausted' ? error : waiter.refuse(error);
    });
    line.starting--;
    this.#starting--;
    if (shortage) {
      // Neither the waiter nor its project loses its turn.
      this.#full = { error: shortage, tries: 0 };
      this.#join(line, waiter);
      if (hasGivenUp(waiter)) this.#turnAway(line, line.waiting.indexOf(waiter));
    } else {
      if (this.#full) this.#full.tries += 2;
      this.#lines.delete(line.project);
      if (!isIdle(line)) this.#lines.set(line.project, line);
    }
    this.#advance(line);
  }

  #tick(): void {
    for (const line of this.#busyLines()) {
      for (const [index, waiter] of [...line.waiting.entries()].reverse()) {
        if (hasGivenUp(waiter)) this.#turnAway(line, index);
      }
    }
    this.pump();
  }

  #busyLines(): Line[] {
    return [...this.#lines.values()].filter(({ waiting }) => waiting.length > 0);
  }

  #join({ waiting }: Line, waiter: Waiter): void {
    waiting.splice(waiting.findLastIndex(({ ticket }) => ticket < waiter.ticket) + 1, 0, waiter);
    this.#waiting++;
  }

  #leave(line: Line, index: number): Waiter {
    const [waiter] = line.waiting.splice(index, 1);
    this.#waiting--;
    if (isIdle(line)) this.#lines.delete(line.project);
    return waiter as Waiter;
  }

  #turnAway(line: Line, index: number): void {
    const { refuse, signal } = this.#leave(line, index);
    refuse(
      signal.reason ??
        this.#full?.error ??
        new StockadeError('exhausted', 'Too many sandboxes are starting at once', { hint: 'Try again in a moment.' }),
    );
  }
}

function isIdle({ waiting, starting }: Line): boolean {
  return waiting.length === 0 && starting === 0;
}

function hasGivenUp({ signal, giveUpAt }: Waiter): boolean {
  return signal.aborted || giveUpAt <= performance.now();
}
