interface Waiter {
  project: string;
  start(): void;
}

/** Bounds how many steps run at once, on the server and for each project. The rest wait in the order in which they came. */
export class StepQueue {
  readonly #limits: () => { concurrent: number; perProject: number };
  readonly #running = new Set<Waiter>();
  readonly #waiting = new Set<Waiter>();

  constructor(limits: () => { concurrent: number; perProject: number }) {
    this.#limits = limits;
  }

  async run<T>(project: string, signal: AbortSignal, onWait: () => void, work: () => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    const waiter: Waiter = { project, start() {} };
    try {
      await new Promise<void>((resolve) => {
        waiter.start = resolve;
        signal.addEventListener('abort', waiter.start);
        this.#waiting.add(waiter);
        this.advance();
        if (this.#waiting.has(waiter)) onWait();
      });
      signal.throwIfAborted();
      return await work();
    } finally {
      signal.removeEventListener('abort', waiter.start);
      this.#waiting.delete(waiter);
      this.#running.delete(waiter);
      this.advance();
    }
  }

  /** Call when the limits may have risen. */
  advance(): void {
    const { concurrent, perProject } = this.#limits();
    for (const waiter of this.#waiting) {
      if (this.#running.size >= concurrent) return;
      if ([...this.#running].filter(({ project }) => project === waiter.project).length >= perProject) continue;
      this.#waiting.delete(waiter);
      this.#running.add(waiter);
      waiter.start();
    }
  }
}
