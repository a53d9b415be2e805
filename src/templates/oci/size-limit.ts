import { StockadeError } from '../../core/errors.ts';
import { formatExactBytes } from '../../core/units.ts';

export function tooLarge(maxBytes: number): StockadeError {
  return new StockadeError('too_large', `The image is larger than ${formatExactBytes(maxBytes)}, the limit`, {
    hint: `The operator can raise it, as in:  images: { maxSize: ${formatExactBytes(2 * maxBytes)} }`,
  });
}
