/** A budget can also be raised, or its period end, and nothing announces that. */
const LOOK_AGAIN_MS = 1000;

/** Calls that wait for others to be settled. They are tried in the order in which they came. */
export class WaitingRoom {
  readonly #maxWaitMs: number;
  readonly #byProject = new Map<string, Set<() => void>>();
  readonly #waking = new Set<string>();

  constructor(maxWaitMs: number) {
    this.#maxWaitMs = maxWaitMs;
  }

  /** Gives the first thing that `attempt` gives or throws, or undefined if the wait was too long. */
  async until<T>(project: string, signal: AbortSignal, attempt: () => T | undefined): Promise<T | undefined> {
    signal.throwIfAborted();
    return attempt() ?? this.#wait(project, signal, attempt);
  }

  /** Calls that end together cost those who wait one attempt. */
  wake(project: string): void {
    if (!this.#byProject.has(project) || this.#waking.has(project)) return;
    this.#waking.add(project);
    setImmediate(() => {
      this.#waking.delete(project);
      for (const retry of this.#byProject.get(project) ?? []) retry();
    });
  }

  #wait<T>(project: string, signal: AbortSignal, attempt: () => T | undefined): Promise<T | undefined> {
    const giveUpAtMs = Date.now() + this.#maxWaitMs;
    const waiters = this.#byProject.get(project) ?? new Set();
    this.#byProject.set(project, waiters);
    return new Promise((resolve, reject) => {
      const retry = (): void => {
        try {
          signal.throwIfAborted();
          const result = attempt();
          if (result === undefined && Date.now() < giveUpAtMs) return;
          resolve(result);
        } catch (error) {
          reject(error);
        }
        clearInterval(timer);
        signal.removeEventListener('abort', retry);
        waiters.delete(retry);
        if (waiters.size === 0) this.#byProject.delete(project);
      };
      const timer = setInterval(retry, LOOK_AGAIN_MS).unref();
      signal.addEventListener('abort', retry);
      waiters.add(retry);
    });
  }
}
