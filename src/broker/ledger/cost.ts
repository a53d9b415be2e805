import type { Price, RateName, Rates } from '../../config/prices-section.ts';
import { greater, toNano } from './amount.ts';
import type { Extras, Usage } from './usage.ts';

/** The most of each thing that a call can use. */
export interface Bounds {
  inputTokens: number;
  /** Of all choices together. */
  outputTokens: number;
  extras: Extras;
}

const MILLION = 1_000_000n;
const FALLS_BACK_TO: Partial<Record<RateName, RateName>> = {
  cacheRead: 'input',
  cacheWrite: 'input',
  cacheWrite1h: 'cacheWrite',
  inputAudio: 'input',
  reasoning: 'output',
  outputAudio: 'output',
};

function rateOf(rates: Rates, name: RateName): bigint {
  const fallback = FALLS_BACK_TO[name];
  return rates[name] === undefined && fallback ? rateOf(rates, fallback) : toNano(rates[name] ?? 0);
}

/** The rates for each length of prompt up to this one, the longest last. */
function tiersUpTo({ rates, tiers }: Price, inputTokens: number): Rates[] {
  return [rates, ...tiers.filter(({ above }) => inputTokens > above).map((tier) => tier.rates)];
}

/** Each token is charged once. Where the parts overlap, the dearer counts. */
function split(rates: Rates, total: number, rest: RateName, parts: Partial<Record<RateName, number>>): bigint {
  const priced = Object.entries(parts).map(([name, count]) => ({ rate: rateOf(rates, name as RateName), count }));
  let left = total;
  let sum = 0n;
  for (const { rate, count } of priced.sort((a, b) => Number(b.rate - a.rate))) {
    const taken = Math.max(Math.min(count ?? 0, left), 0);
    sum += rate * BigInt(taken);
    left -= taken;
  }
  return sum + rateOf(rates, rest) * BigInt(left);
}

/** Tokens are priced by the million, and fees by the thousand. The call's sum is rounded up, once. */
function withFees(rates: Rates, ofTokens: bigint, { webSearches, fileSearches }: Extras): bigint {
  const fees =
    rateOf(rates, 'requests') +
    rateOf(rates, 'webSearches') * BigInt(webSearches ?? 0) +
    rateOf(rates, 'fileSearches') * BigInt(fileSearches ?? 0);
  return (ofTokens + fees * 1000n + MILLION - 1n) / MILLION;
}

export function costOf(price: Price, usage: Usage): bigint {
  const rates = tiersUpTo(price, usage.inputTokens).at(-1) as Rates;
  const input = split(rates, usage.inputTokens, 'input', {
    cacheRead: usage.cacheReadTokens,
    cacheWrite: (usage.cacheWriteTokens ?? 0) - (usage.cacheWrite1hTokens ?? 0),
    cacheWrite1h: usage.cacheWrite1hTokens,
    inputAudio: usage.inputAudioTokens,
  });
  const output = split(rates, usage.outputTokens, 'output', {
    reasoning: usage.reasoningTokens,
    outputAudio: usage.outputAudioTokens,
  });
  return withFees(rates, input + output, usage);
}

/** No usage within the bounds costs more. */
export function mostCostOf(price: Price, { inputTokens, outputTokens, extras }: Bounds): bigint {
  const { audio, cacheWrites = true, longCache = true } = extras;
  const inputs: RateName[] = ['input', 'cacheRead'];
  const outputs: RateName[] = ['output', 'reasoning'];
  if (cacheWrites) inputs.push('cacheWrite');
  if (cacheWrites && longCache) inputs.push('cacheWrite1h');
  if (audio) inputs.push('inputAudio');
  if (audio) outputs.push('outputAudio');
  const costAt = (rates: Rates): bigint => {
    const dearest = (names: RateName[]): bigint => names.map((name) => rateOf(rates, name)).reduce(greater);
    return withFees(rates, dearest(inputs) * BigInt(inputTokens) + dearest(outputs) * BigInt(outputTokens), extras);
  };
  return tiersUpTo(price, inputTokens).map(costAt).reduce(greater);
}

/** The rates that a request needs, and that no other rate stands in for. */
export function missingRates(price: Price | undefined, { audio, webSearches, fileSearches }: Extras): RateName[] {
  const needed: RateName[] = ['input', 'output'];
  if (audio && price?.rates.outputAudio === undefined) needed.push('inputAudio');
  if (webSearches) needed.push('webSearches');
  if (fileSearches) needed.push('fileSearches');
  return needed.filter((name) => price?.rates[name] === undefined);
}
