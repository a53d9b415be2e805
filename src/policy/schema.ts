import { z } from 'zod';
import { formatBytes, formatDuration, GiB, MiB, parseBytes, parseDurationMs } from '../core/units.ts';
import { NO_NETWORK, type Policy } from './policy.ts';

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
function word<const T extends [string, ...string[]]>(words: T, error = `expected ${words.join(' or ')}`) {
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

const CPUS_ERROR = 'expected a number of processors from 0.1 to 1024';
export const cpus = z.number({ error: CPUS_ERROR }).min(0.1, { error: CPUS_ERROR }).max(1024, { error: CPUS_ERROR });
export const MIN_MEMORY_BYTES = 48 * MiB;

export const policySchema = section({
  tier: word(['container'], 'expected container, the only tier in this version of Stockade').optional(),
  limits: section({
    cpus: cpus.optional(),
    memory: size(MIN_MEMORY_BYTES, 8192 * GiB).optional(),
    disk: size(16 * MiB, 8192 * GiB).optional(),
    processes: wholeNumber(16, 1_000_000).optional(),
    lifetime: duration(1000, 3650 * 86_400_000).optional(),
  }),
  filesystem: section({
    root: z
      .preprocess(
        (input) => (typeof input === 'string' ? input.replace(/^readonly$/i, 'read-only') : input),
        word(['writable', 'read-only']),
      )
      .optional(),
    sudo: z.boolean({ error: 'expected true or false' }).optional(),
  }),
  previews: word(['none', 'token'], 'expected none or token: this version of Stockade serves no previews').optional(),
  unmatched: word(['deny'], `expected deny: ${NO_NETWORK}`).optional(),
  callerMayAllow: notAvailable(NO_NETWORK),
  network: notAvailable(NO_NETWORK),
  models: notAvailable('this version of Stockade has no model gateway'),
  tools: notAvailable('this version of Stockade has no tool gateway'),
  storage: notAvailable('this version of Stockade has no session storage'),
});

/** A policy's tier, limits and filesystem default to those of `base`. */
export function resolvePolicy(
  policyName: string,
  { tier, limits, filesystem }: z.output<typeof policySchema>,
  base: Policy,
): Policy {
  return {
    name: policyName,
    tier: tier ?? base.tier,
    limits: {
      cpus: limits.cpus ?? base.limits.cpus,
      memoryBytes: limits.memory ?? base.limits.memoryBytes,
      diskBytes: limits.disk ?? base.limits.diskBytes,
      processes: limits.processes ?? base.limits.processes,
      lifetimeMs: limits.lifetime ?? base.limits.lifetimeMs,
    },
    filesystem: { root: filesystem.root ?? base.filesystem.root, sudo: filesystem.sudo ?? base.filesystem.sudo },
  };
}
