import { z } from 'zod';

/** Text that `parse` can read. The refusal does not quote it, since it may hold a password. */
export function parsedText<T>(parse: (text: string) => T | undefined, expected: string) {
  return z.unknown().transform((input, context) => {
    const value = typeof input === 'string' ? parse(input.trim()) : undefined;
    if (value !== undefined) return value;
    context.addIssue({ code: 'custom', message: `expected ${expected}` });
    return z.NEVER;
  });
}

export const listOf = <T>(item: z.ZodType<T>, example: string) =>
  z.array(item, { error: `expected a list, such as ${example}` }).nullish();
