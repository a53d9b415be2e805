import { StockadeError } from '../../core/errors.ts';
import { Semaphore } from '../../core/semaphore.ts';

/** Each transfer holds a file, or a part of an object in S3. */
const AT_ONCE = 8;
const MAX_USERS = 512;
/** A client may be waiting for this reply before it reads those that are in its way. */
const MAX_WAIT_MS = 60_000;

const busy = (): StockadeError =>
  new StockadeError('exhausted', `The session has ${AT_ONCE} such transfers under way`, {
    hint: 'Finish those, and try again.',
  });

/** Named queues, each with a bound on its length and on the wait. */
export class Lanes {
  readonly #lanes = new Map<string, { turns: Semaphore; users: number }>();

  run(name: string, task: () => Promise<void>): Promise<void> {
    const lane = this.#lanes.get(name) ?? { turns: new Semaphore(AT_ONCE), users: 0 };
    if (lane.users === MAX_USERS) return Promise.reject(busy());
    this.#lanes.set(name, lane);
    lane.users++;
    return new Promise((resolve, reject) => {
      let isWanted = true;
      const timer = setTimeout(() => {
        isWanted = false;
        reject(busy());
      }, MAX_WAIT_MS).unref();
      void lane.turns
        .run(async () => {
          clearTimeout(timer);
          if (isWanted) await task();
        })
        .then(resolve, reject)
        .finally(() => --lane.users === 0 && this.#lanes.delete(name));
    });
  }
}
