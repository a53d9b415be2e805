import { z } from 'zod';
import { section, wholeNumber } from '../policy/schema.ts';
import type { Surroundings } from './config-files.ts';

const MAX_RATE = 100_000;
const MAX_PRICES = 10_000;
const RATE_ERROR = `expected a number of dollars from 0 to ${MAX_RATE}`;

const rate = z.number({ error: RATE_ERROR }).min(0, { error: RATE_ERROR }).max(MAX_RATE, { error: RATE_ERROR });
const tokens = wholeNumber(1, 100_000_000);

const RATES = {
  input: rate,
  output: rate,
  cacheRead: rate.optional(),
  cacheWrite: rate.optional(),
  cacheWrite1h: rate.optional(),
  reasoning: rate.optional(),
  inputAudio: rate.optional(),
  outputAudio: rate.optional(),
};
const FEES = { requests: rate.optional(), webSearches: rate.optional(), fileSearches: rate.optional() };

export type RateName = keyof typeof RATES | keyof typeof FEES;
/** In dollars, for a million tokens or a thousand uses. */
export type Rates = Partial<Record<RateName, number>>;

export interface Price {
  rates: Rates;
  /** In rising order. A prompt of more than `above` tokens has the whole call charged at these rates. */
  tiers: { above: number; rates: Rates }[];
  contextWindow?: number;
}

const FREE = Object.fromEntries(Object.keys({ ...RATES, ...FEES }).map((name) => [name, 0]));

const price = z.preprocess(
  (input) => (typeof input === 'string' && input.toLowerCase() === 'free' ? FREE : input),
  section({
    ...RATES,
    ...FEES,
    contextWindow: tokens.optional(),
    longContext: section({ above: tokens, ...RATES }).optional(),
  }).transform(({ contextWindow, longContext, ...rates }): Price => {
    if (!longContext) return { rates, tiers: [], contextWindow };
    const { above, ...long } = longContext;
    return { rates, tiers: [{ above, rates: { ...rates, ...long } }], contextWindow };
  }),
);

export const pricesSection = (_: Surroundings) =>
  z.preprocess(
    (input) => input ?? {},
    z
      .record(z.string().regex(/^[\w-]+\/([^\s*]+\*?|\*)$/), price, {
        error: ({ code }) =>
          code === 'invalid_key'
            ? 'expected <provider>/<model>, which may end in "*"'
            : 'expected a mapping from models to prices, such as { "local/*": free, acme/m1: { input: 3, output: 15 } }',
      })
      .refine((all) => Object.keys(all).length <= MAX_PRICES, { error: `expected at most ${MAX_PRICES} prices` }),
  );

export type PricesSettings = z.output<ReturnType<typeof pricesSection>>;
