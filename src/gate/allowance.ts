import { StockadeError } from '../core/errors.ts';

/** How many of something one sandbox may have at once. */
export class Allowance {
  readonly #max: number;
  readonly #what: string;
  #used = 0;

  constructor(max: number, what: string) {
    this.#max = max;
    this.#what = what;
  }

  /** Throws at the limit. Call the result once, to give it back. */
  take(): () => void {
    if (this.#used >= this.#max)
      throw new StockadeError('exhausted', `this sandbox has ${this.#max} ${this.#what}, which is the limit`);
    this.#used++;
    return () => void this.#used--;
  }
}
