import type { Price } from '../../config/prices-section.ts';
import { StockadeError } from '../../core/errors.ts';
import { type Amount, greater } from './amount.ts';
import { missingRates, mostCostOf } from './cost.ts';
import { type Limit, overBudget, tooSmallFor } from './limits.ts';
import type { Quote } from './price-list.ts';
import type { Wanted } from './reservation.ts';
import { type Extras, isCount, MAX_COUNT } from './usage.ts';

/** The most that a call can use, with its output held to `maxOutputTokens`. */
export interface Estimate {
  amount: Amount;
  inputTokens: number;
  outputTokens: number;
  maxOutputTokens: number | undefined;
}

const MAX_MODEL_CHARACTERS = 256;

export const modelName = ({ provider, model }: Wanted): string => `${provider.name}/${model}`;

export function requireSane({ model, maxInputTokens, maxOutputTokens = 0, extras = {} }: Wanted): void {
  const { choices = 1, webSearches = 0, fileSearches = 0 } = extras;
  const input = maxInputTokens === Infinity ? 0 : Math.ceil(maxInputTokens);
  if (![input, maxOutputTokens, choices, maxOutputTokens * choices, webSearches, fileSearches].every(isCount))
    throw new StockadeError('invalid_argument', `A call's tokens and tool uses are whole numbers up to ${MAX_COUNT}`);
  if (model.length > MAX_MODEL_CHARACTERS)
    throw new StockadeError('invalid_argument', `A model's name has at most ${MAX_MODEL_CHARACTERS} characters`);
}

/** Throws unless what is left could pay for it once the calls in flight are over. */
export function estimate(wanted: Wanted, quote: Quote, limits: Limit[]): Estimate {
  const { call, extras = {} } = wanted;
  // A call for a cheaper tier may be served, and billed, as a standard one.
  const prices = [...new Set([quote(), quote(extras.serviceTier)])].filter((price) => price !== undefined);
  requireBounded(extras, prices[0], limits);
  if (limits.some(({ unit }) => unit === 'usd')) requirePrice(wanted, prices[0], extras);
  const inputTokens = inputBound(wanted, prices[0], limits);
  const withOutput = (maxOutputTokens: number): Estimate => {
    const outputTokens = maxOutputTokens * Math.max(extras.choices ?? 1, 1);
    const costs = prices.map((price) => mostCostOf(price, { inputTokens, outputTokens, extras }));
    const amount = { usd: costs.reduce(greater, 0n), tokens: BigInt(inputTokens + outputTokens) };
    return { amount, inputTokens, outputTokens, maxOutputTokens };
  };
  const most = wanted.maxOutputTokens ?? defaultOutput(prices[0]?.contextWindow);
  const whole = withOutput(most);
  if (!limits.some(({ unit }) => whole.amount[unit] > 0n)) return { ...whole, maxOutputTokens: wanted.maxOutputTokens };
  if (!tooSmallFor(limits, whole.amount)) return whole;
  let low = Math.min(wanted.minOutputTokens ?? wanted.maxOutputTokens ?? 1, most);
  const short = tooSmallFor(limits, withOutput(low).amount);
  if (short) throw overBudget(call, short, modelName(wanted), withOutput(low).amount);
  for (let high = most; high - low > 1; ) {
    const middle = Math.floor((low + high) / 2);
    if (tooSmallFor(limits, withOutput(middle).amount)) high = middle;
    else low = middle;
  }
  return withOutput(low);
}

/** For a request that names no limit. Providers refuse one past a model's own, which the catalogue does not have. */
function defaultOutput(contextWindow = 128_000): number {
  return contextWindow >= 200_000 ? 32_768 : Math.min(16_384, Math.floor(contextWindow / 4));
}

function requireBounded({ unlimited, unpriced }: Extras, price: Price | undefined, limits: Limit[]): void {
  if (!unlimited && !unpriced) return;
  const most = { inputTokens: MAX_COUNT, outputTokens: MAX_COUNT, extras: { webSearches: 1 } };
  const isFree = price !== undefined && mostCostOf(price, most) === 0n;
  const refuse = (why: string): never => {
    throw new StockadeError('over_budget', why, { hint: 'Leave it out, or use a session with no such budget.' });
  };
  const units = limits.map(({ unit }) => unit).filter((unit) => unit !== 'usd' || !isFree);
  if (unlimited && units.length > 0) refuse(`No request can limit ${unlimited}, so a budget cannot be kept`);
  if (unpriced && units.includes('usd')) refuse(`No price covers ${unpriced}, so a budget in dollars cannot be kept`);
}

function requirePrice(wanted: Wanted, price: Price | undefined, extras: Extras): void {
  const missing = missingRates(price, extras);
  if (missing.length === 0) return;
  const what = price ? `${missing.join(' and ')} of ${modelName(wanted)}` : modelName(wanted);
  const rates = { ...price?.rates, ...Object.fromEntries(missing.map((name) => [name, '<dollars>'])) };
  throw new StockadeError('over_budget', `No price is known for ${what}, so a budget in dollars cannot be kept`, {
    hint:
      `Use another model, or add it to stockade.yaml, for a million tokens or a thousand uses:\n${priceLines(wanted, rates)}\n` +
      `or, if the provider costs nothing:\nprices:\n  "${wanted.provider.name}/*": free`,
  });
}

/** A provider reads the whole context again in each round of its tools. */
function inputBound(wanted: Wanted, price: Price | undefined, limits: Limit[]): number {
  if (wanted.maxInputTokens !== Infinity) return Math.ceil(wanted.maxInputTokens);
  if (price?.contextWindow) return price.contextWindow * (1 + (wanted.extras?.rounds ?? 0));
  const costOfInput = (inputTokens: number): bigint =>
    price ? mostCostOf(price, { inputTokens, outputTokens: 0, extras: wanted.extras ?? {} }) : 0n;
  const isFree = costOfInput(MAX_COUNT) === costOfInput(0);
  if (limits.every(({ unit }) => unit === 'usd' && isFree)) return 0;
  const { input = '<dollars>', output = '<dollars>' } = price?.rates ?? {};
  throw new StockadeError(
    'over_budget',
    `The provider adds to this call's input, and the context window of ${modelName(wanted)} is not known, so its cost has no bound`,
    { hint: `Add it to stockade.yaml:\n${priceLines(wanted, { input, output, contextWindow: '<tokens>' })}` },
  );
}

function priceLines(wanted: Wanted, values: Record<string, string | number>): string {
  const pairs = Object.entries(values).map(([name, value]) => `${name}: ${value}`);
  return `prices:\n  ${JSON.stringify(modelName(wanted))}: { ${pairs.join(', ')} }`;
}
