import { z } from 'zod';
import { isObject, type JsonObject } from '../core/json-shape.ts';
import { section, wholeNumber } from './fields.ts';
import { matchesWildcard } from './wildcard.ts';

type Scalar = string | number | boolean | null;

/** What one argument is compared with. All of its parts must hold. */
export interface Condition {
  /** Dots lead into objects. */
  argument: string;
  oneOf?: Scalar[];
  like?: string[];
  maxLength?: number;
  min?: number;
  max?: number;
  /** To leave the argument out does no harm. */
  optional?: boolean;
}

/** `unclear` is for a value that a tool might read either way. It earns no grant, and escapes no restriction. */
export type Fit = 'yes' | 'no' | 'unclear' | 'absent';

const MAX_CONDITIONS = 64;
const VALUES_ERROR = 'expected a value, or a list of 1 to 1000 values';
const LIKE_ERROR = 'expected text in which "*" stands for any text, or a list of 1 to 32 of them';

const listOf = <T extends z.ZodType>(item: T, max: number, error: string) =>
  z.preprocess(
    (input) => (Array.isArray(input) ? input : [input]),
    z.array(item).min(1, { error }).max(max, { error }),
  );

const scalar = z.union([z.string(), z.number(), z.boolean(), z.null()], { error: VALUES_ERROR });
const bound = z.number({ error: 'expected a number' }).optional();

const conditionSchema = z.preprocess(
  (input) => (isObject(input) ? input : { oneOf: input }),
  section({
    oneOf: listOf(scalar, 1000, VALUES_ERROR).optional(),
    like: listOf(z.string({ error: LIKE_ERROR }).max(256, { error: LIKE_ERROR }), 32, LIKE_ERROR).optional(),
    maxLength: wholeNumber(0, 1_000_000).optional(),
    min: bound,
    max: bound,
    optional: z.boolean({ error: 'expected true or false' }).optional(),
  })
    .refine(({ optional, ...parts }) => Object.keys(parts).length > 0, {
      error: 'expected at least one of oneOf, like, maxLength, min and max',
    })
    .refine(({ like, maxLength, min, max }) => (like ?? maxLength) === undefined || (min ?? max) === undefined, {
      error: 'like and maxLength are for text, and min and max for numbers; expected one kind',
    }),
);

export const conditionsSchema = z
  .record(z.string().regex(/^[^.]{1,128}(\.[^.]{1,128}){0,7}$/), conditionSchema, {
    error: 'expected a mapping from arguments to conditions, such as { project: acme, limit: { max: 50 } }',
  })
  .transform((given): Condition[] => Object.entries(given).map(([argument, parts]) => ({ argument, ...parts })))
  .refine(({ length }) => length > 0 && length <= MAX_CONDITIONS, {
    error: `expected 1 to ${MAX_CONDITIONS} conditions`,
  });

/** Go's decoder, for one, takes `Project` and `project` for the same key. */
const folded = (text: string): string => text.trim().toUpperCase().toLowerCase();

const CLIMBS = /(?:^|\/|\\|%2f|%5c)(?:\.|%2e){2}(?:$|[/\\;?#]|%2f|%5c)/i;

function amongFit(value: Scalar, allowed: Scalar[]): Fit {
  if (allowed.includes(value)) return 'yes';
  const text = folded(String(value));
  const isComparable = allowed.some((one) => typeof one === typeof value);
  return isComparable && !allowed.some((one) => folded(String(one)) === text) ? 'no' : 'unclear';
}

function likeFit(value: string, patterns: string[]): Fit {
  if (CLIMBS.test(value)) return 'unclear';
  if (patterns.some((pattern) => matchesWildcard(pattern, value))) return 'yes';
  const text = folded(value);
  return patterns.some((pattern) => matchesWildcard(folded(pattern), text)) ? 'unclear' : 'no';
}

function valueFit(value: unknown, { oneOf, like, maxLength, min, max }: Condition): Fit {
  if (typeof value === 'object' && value !== null) return 'unclear';
  const fits: Fit[] = oneOf ? [amongFit(value as Scalar, oneOf)] : [];
  if ((like ?? maxLength) !== undefined) {
    if (typeof value !== 'string') return 'unclear';
    fits.push(like ? likeFit(value, like) : 'yes', value.length <= (maxLength ?? Infinity) ? 'yes' : 'no');
  }
  if ((min ?? max) !== undefined) {
    if (typeof value !== 'number') return 'unclear';
    fits.push(value >= (min ?? -Infinity) && value <= (max ?? Infinity) ? 'yes' : 'no');
  }
  return fits.includes('no') ? 'no' : fits.includes('unclear') ? 'unclear' : 'yes';
}

export function fitOf(given: JsonObject, condition: Condition): Fit {
  let value: unknown = given;
  for (const key of condition.argument.split('.')) {
    if (!isObject(value)) return 'unclear';
    const wanted = folded(key);
    if (Object.keys(value).some((other) => other !== key && folded(other) === wanted)) return 'unclear';
    if (!Object.hasOwn(value, key)) return condition.optional ? 'absent' : 'unclear';
    value = value[key];
  }
  // A list fits as its items do, if they all agree.
  const [fit, other] = new Set((Array.isArray(value) ? value : [value]).map((item) => valueFit(item, condition)));
  if (!fit) return condition.optional ? 'absent' : 'unclear';
  return other ? 'unclear' : fit;
}
