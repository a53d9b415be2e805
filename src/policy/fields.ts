import { z } from 'zod';
import { formatBytes, formatDuration, parseBytes, parseDurationMs } from '../core/units.ts';

/** The name of a policy, project or template. */
export const name = z
  .string({ error: 'expected a name' })
  .regex(/^[a-zA-Z0-9][a-zA-Z0-9_-]{0,62}$/, { error: 'expected a name of letters, digits, "-" and "_"' });

function quantity(parse: (text: string) => number | undefined, format: (value: number) => string, example: string) {
  return (min: number, max: number) =>
    z.unknown().transform((input, context) => {
      const value = typeof input === 'string' ? parse(input) : undefined;
      if (value !== undefined && value >= min && value <= max) return value;
      const range = value === undefined ? '' : `, from ${format(min)} to ${format(max)}`;
      context.addIssue({ code: 'custom', message: `expected ${example}${range}` });
      return z.NEVER;
    });
}

export const size = quantity(parseBytes, formatBytes, 'a size with its unit, such as 512MiB');
export const duration = quantity(parseDurationMs, formatDuration, 'a duration with its unit, such as 30s or 1h');

export function wholeNumber(min: number, max: number): z.ZodNumber {
  const error = `expected a whole number from ${min} to ${max}`;
  return z.number({ error }).int({ error }).min(min, { error }).max(max, { error });
}

/** One of some words, in any letter case. */
export function word<const T extends [string, ...string[]]>(words: T, error = `expected ${words.join(' or ')}`) {
  return z.preprocess((input) => (typeof input === 'string' ? input.toLowerCase() : input), z.enum(words, { error }));
}

/** A key with nothing under it reads as null in YAML, and means the same as leaving it out. */
export function section<T extends z.ZodRawShape>(shape: T) {
  return z.preprocess((input) => input ?? {}, z.strictObject(shape, { error: (issue) => describeKeys(issue, shape) }));
}

function describeKeys(issue: z.core.$ZodRawIssue, shape: z.ZodRawShape): string {
  const keys = Object.keys(shape).join(', ');
  return issue.code === 'unrecognized_keys'
    ? `unknown key; expected one of ${keys}`
    : `expected a mapping with the keys ${keys}`;
}

/** A key of the policy language that this version cannot enforce. It may be there only if it asks for nothing. */
export function notAvailable(why: string) {
  const asksNothing = (value: unknown): boolean =>
    value == null || (typeof value === 'object' && Object.keys(value).length === 0);
  return z
    .unknown()
    .refine(asksNothing, { error: `${why}; remove this key` })
    .optional();
}
