import { StockadeError } from '../../core/errors.ts';
import { entriesWithin, isNestedPast, type JsonObject } from '../../core/json-shape.ts';

const MAX_DEPTH = 32;
const MAX_VALUES = 20_000;

/** Refuses what is too big to check, and what two readers of JSON would read differently. */
export function requirePlain(given: JsonObject): void {
  const refuse = (fault: string): never => {
    throw new StockadeError('invalid_argument', `The arguments ${fault}`);
  };
  if (isNestedPast(given, MAX_DEPTH)) refuse(`are nested more than ${MAX_DEPTH} deep`);
  let count = 0;
  for (const [key, value] of entriesWithin(given)) {
    if (++count > MAX_VALUES) refuse(`hold over ${MAX_VALUES} values`);
    if (key === '__proto__') refuse('have the key __proto__');
    if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER)
      refuse('hold a number beyond 2^53, which would not arrive exactly. Send it as text');
    if (/\p{Cs}/u.test(key) || (typeof value === 'string' && /\p{Cs}/u.test(value)))
      refuse('hold half of a surrogate pair');
  }
}
