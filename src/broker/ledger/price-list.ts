import type * as Catalogue from '@pydantic/genai-prices';
import type { Price, PricesSettings, RateName, Rates } from '../../config/prices-section.ts';

export interface Priced {
  provider: { name: string; url: string };
  model: string;
}

/** The price of one model at one moment, by service tier. */
export type Quote = (serviceTier?: string) => Price | undefined;

const MAX_CACHED = 1000;
/** Some prices change with the date or the time of day. */
const CACHED_MS = 60_000;
const SERVICE_TIERS = ['flex', 'priority', 'fast'];

const RATE_NAMES: Record<string, RateName> = {
  input_mtok: 'input',
  output_mtok: 'output',
  cache_read_mtok: 'cacheRead',
  cache_write_mtok: 'cacheWrite',
  cache_write_1h_mtok: 'cacheWrite1h',
  output_reasoning_mtok: 'reasoning',
  input_audio_mtok: 'inputAudio',
  output_audio_mtok: 'outputAudio',
  requests_kcount: 'requests',
  web_searches_kcount: 'webSearches',
  storage_searches_kcount: 'fileSearches',
};

/** The operator's prices, and behind them the catalogue's. */
export class PriceList {
  readonly #settings: () => PricesSettings;
  readonly #quotes = new Map<string, Quote>();
  #cachedFor: { settings: PricesSettings; minute: number } | undefined;

  constructor(settings: () => PricesSettings) {
    this.#settings = settings;
  }

  async quote(priced: Priced): Promise<Quote> {
    const now = { settings: this.#settings(), minute: Math.floor(Date.now() / CACHED_MS) };
    const isStale = this.#cachedFor?.settings !== now.settings || this.#cachedFor.minute !== now.minute;
    if (isStale || this.#quotes.size >= MAX_CACHED) this.#quotes.clear();
    this.#cachedFor = now;
    const key = JSON.stringify([priced.provider.name, priced.provider.url, priced.model]);
    const cached = this.#quotes.get(key);
    if (cached) return cached;
    const given = configured(now.settings, `${priced.provider.name}/${priced.model}`);
    const quote = given ? () => given : listed(await import('@pydantic/genai-prices'), priced);
    if (this.#settings() === now.settings) this.#quotes.set(key, quote);
    return quote;
  }
}

/** The very name comes before the longest pattern. */
function configured(settings: PricesSettings, name: string): Price | undefined {
  const wanted = name.toLowerCase();
  const closeness = (pattern: string): number => {
    if (pattern === wanted) return Number.MAX_SAFE_INTEGER;
    return pattern.endsWith('*') && wanted.startsWith(pattern.slice(0, -1)) ? pattern.length : 0;
  };
  const matches = Object.entries(settings).map(([key, price]) => ({ price, rank: closeness(key.toLowerCase()) }));
  return matches.filter(({ rank }) => rank > 0).sort((a, b) => b.rank - a.rank)[0]?.price;
}

/** A provider that the catalogue does not know is taken for a proxy before the model's maker. */
function listed({ calcPrice, findProvider }: typeof Catalogue, { provider, model }: Priced): Quote {
  const named = findProvider({ providerId: provider.name });
  const providerId =
    findProvider({ providerApiUrl: provider.url })?.id ?? (named?.id === provider.name ? named.id : undefined);
  const priceFor = (tier?: string): Price | undefined => {
    const found = calcPrice({}, model, { providerId, priceContext: tier ? { service_tier: tier } : undefined });
    return found ? priceFrom(found) : undefined;
  };
  const standard = priceFor();
  const byTier = new Map<string | undefined, Price | undefined>(SERVICE_TIERS.map((tier) => [tier, priceFor(tier)]));
  return (tier) => byTier.get(tier) ?? standard;
}

/** Undefined if the entry is empty or free, or charges more for something that no usage report counts. */
function priceFrom({ model, model_price }: Catalogue.PriceCalculation): Price | undefined {
  const entries = Object.entries(model_price).map(([key, price = 0]) => ({
    key,
    ...(typeof price === 'number' ? { base: price, tiers: [] } : { base: price.base, tiers: price.tiers }),
  }));
  const ratesAbove = (tokens: number): Rates => {
    const rates: Rates = { output: 0 };
    for (const { key, base, tiers } of entries) {
      const name = RATE_NAMES[key];
      if (name) rates[name] = tiers.findLast(({ start }) => start <= tokens)?.price ?? base;
    }
    return rates;
  };
  const rates = ratesAbove(-1);
  const isCovered = ({ key, base }: (typeof entries)[number]): boolean =>
    key in RATE_NAMES || (key.endsWith('_mtok') && base <= (rates[key.startsWith('output') ? 'output' : 'input'] ?? 0));
  if (!rates.input || !entries.every(isCovered)) return undefined;
  const starts = new Set(entries.flatMap(({ tiers }) => tiers.map(({ start }) => start)));
  const tiers = [...starts].sort((a, b) => a - b).map((above) => ({ above, rates: ratesAbove(above) }));
  return { rates, tiers, contextWindow: model.context_window };
}
