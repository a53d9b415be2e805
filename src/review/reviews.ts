import { type Caller, requireOperator } from '../access/caller.ts';
import { StockadeError } from '../core/errors.ts';
import { Semaphore } from '../core/semaphore.ts';
import type { ReviewParts, ReviewRequest } from './review.ts';
import type { Review } from './shapes.ts';

const MAX_UNDER_WAY = 16;

/** Reviews take turns, since their sandboxes are under no quota. What they show of the host is for operators only. */
export class Reviews {
  readonly #parts: ReviewParts;
  readonly #turns = new Semaphore(1);
  #underWay = 0;

  constructor(parts: ReviewParts) {
    this.#parts = parts;
  }

  async run(caller: Caller, request: ReviewRequest, signal: AbortSignal): Promise<Review> {
    requireOperator(caller);
    if (this.#parts.config.current.cluster) {
      throw new StockadeError('unsupported', 'A review examines the host of its sandboxes, and a replica is not that', {
        hint: `Run "stockade review" on a machine of the workers' kind, with the same policies in its config.`,
      });
    }
    if (this.#underWay >= MAX_UNDER_WAY)
      throw new StockadeError('exhausted', `${MAX_UNDER_WAY} reviews are under way`, { hint: 'Try again later.' });
    this.#underWay++;
    try {
      const { review } = await import('./review.ts');
      return await this.#turns.run(() => signal.throwIfAborted() ?? review(this.#parts, caller, request, signal));
    } finally {
      this.#underWay--;
    }
  }
}
