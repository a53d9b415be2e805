import { StockadeError } from '../../core/errors.ts';
import { isObject, type JsonObject as Json } from '../../core/json-shape.ts';

export { isObject, type Json };

/** These read what a guest or a provider wrote, where any field may be of any type. */
export const objectOf = (value: unknown): Json => (isObject(value) ? value : {});
export const objectsOf = (value: unknown): Json[] => (Array.isArray(value) ? value.filter(isObject) : []);
export const countOf = (value: unknown): number => (typeof value === 'number' ? value : 0);
export const textOf = (value: unknown): string => (typeof value === 'string' ? value : '');

export const words = (text: string): Set<string> => new Set(text.trim().split(/\s+/));

export function tryParse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Some providers would read "100" or 1e99 their own way, so a number that bounds a cost must be a plain one. */
export function wholeField(object: Json, key: string, max = 100_000_000): number | undefined {
  const value = object[key] ?? undefined;
  if (value === undefined || (Number.isInteger(value) && countOf(value) >= 1 && countOf(value) <= max))
    return value as number | undefined;
  throw new StockadeError('invalid_argument', `"${key}" must be a whole number from 1 to ${max}`);
}
