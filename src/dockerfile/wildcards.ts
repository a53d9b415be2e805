import { StockadeError } from '../core/errors.ts';

export const ANY_RUN = Symbol('*');

/** A character, a test of one character, or any run of characters. */
export type Wildcard = string | ((character: string) => boolean) | typeof ANY_RUN;

/** Bounds the work of matching, which grows with the pattern times the text. */
export interface Budget {
  steps: number;
}

/** Each position at which a match that begins at `start` can end, in rising order. It never backtracks. */
export function matchEnds(pattern: Wildcard[], text: string[], start: number, budget?: Budget): number[] {
  const ends: number[] = [];
  let states = new Set([0]);
  for (let at = start; states.size > 0; at++) {
    const character = text[at];
    const next = new Set<number>();
    for (const state of states) {
      const part = pattern[state];
      if (part === undefined) ends.push(at);
      else if (part === ANY_RUN) {
        states.add(state + 1);
        if (character !== undefined) next.add(state);
      } else if (character !== undefined && (typeof part === 'string' ? part === character : part(character)))
        next.add(state + 1);
    }
    if (budget && (budget.steps -= states.size) < 0)
      throw new StockadeError('too_large', 'A pattern takes too long to match', { hint: 'Use fewer wildcards.' });
    states = next;
  }
  return ends;
}
