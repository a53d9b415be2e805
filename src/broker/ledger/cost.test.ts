import { calcPrice, findProvider } from '@pydantic/genai-prices';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { describe as show, toNano } from './amount.ts';
import { costOf, mostCostOf } from './cost.ts';
import { PriceList } from './price-list.ts';
import { believable } from './usage.ts';

const rate = fc.nat(200_000).map((thousandths) => thousandths / 1000);
const OTHERS = 'cacheRead cacheWrite cacheWrite1h reasoning inputAudio outputAudio requests webSearches fileSearches';
const rates = fc.record(Object.fromEntries(`input output ${OTHERS}`.split(' ').map((name) => [name, rate])), {
  requiredKeys: ['input', 'output'],
});
const price = fc.record({
  rates,
  tiers: fc
    .array(fc.record({ above: fc.nat(400_000), rates }), { maxLength: 2 })
    .map((all) => all.sort((a, b) => a.above - b.above)),
});
const count = fc.oneof(fc.nat(3), fc.nat(100_000));
/** Its parts do not overlap. */
const usage = fc
  .array(count, { minLength: 9, maxLength: 9 })
  .map(([text, read, write, hour, audio, reply, reasoning, speech, searches]) => ({
    inputTokens: text + read + write + hour + audio,
    cacheReadTokens: read,
    cacheWriteTokens: write + hour,
    cacheWrite1hTokens: hour,
    inputAudioTokens: audio,
    outputTokens: reply + reasoning + speech,
    reasoningTokens: reasoning,
    outputAudioTokens: speech,
    webSearches: searches % 5,
    fileSearches: searches % 3,
  }));

test('each kind of token and use has its own rate, and a long prompt raises all of them', () => {
  const rates = { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, cacheWrite1h: 6, inputAudio: 40 };
  const more = { reasoning: 20, outputAudio: 80, webSearches: 10, fileSearches: 2.5, requests: 1 };
  const given = { rates: { ...rates, ...more }, tiers: [{ above: 1000, rates: { input: 6, output: 30 } }] };
  const cached = { cacheReadTokens: 400, cacheWriteTokens: 300, cacheWrite1hTokens: 100, inputAudioTokens: 50 };
  const made = { outputTokens: 100, reasoningTokens: 30, outputAudioTokens: 10, webSearches: 2, fileSearches: 1 };
  const micro = 250 * 3 + 120 + 750 + 600 + 2000 + (900 + 600 + 800) + 23_500;
  expect(costOf(given, { inputTokens: 1000, ...cached, ...made })).toBe(BigInt(micro * 1000));
  expect(costOf(given, { inputTokens: 1001, outputTokens: 10 })).toBe(6_306_000n);
  expect(costOf({ rates: { input: 0.0001, output: 0 }, tiers: [] }, { inputTokens: 1, outputTokens: 0 })).toBe(1n);
});

test('no usage within the bounds costs more than was reserved, even if its parts overlap', () => {
  fc.assert(
    fc.property(price, usage, count, count, fc.nat(100), (given, used, spareIn, spareOut, percent) => {
      const extras = {
        ...{ webSearches: used.webSearches, fileSearches: used.fileSearches },
        audio: used.inputAudioTokens + used.outputAudioTokens > 0,
        cacheWrites: used.cacheWriteTokens > 0,
        longCache: used.cacheWrite1hTokens > 0,
      };
      for (const inputTokens of [used.inputTokens, Math.floor((used.inputTokens * percent) / 100)]) {
        const bounds = { inputTokens: inputTokens + spareIn, outputTokens: used.outputTokens + spareOut, extras };
        expect(costOf(given, { ...used, inputTokens })).toBeLessThanOrEqual(mostCostOf(given, bounds));
      }
    }),
    { numRuns: 2000 },
  );
});

test("costs agree with the catalogue's own arithmetic, for each model of three providers", async () => {
  const list = new PriceList(() => ({}));
  let compared = 0;
  for (const name of ['anthropic', 'openai', 'x-ai']) {
    for (const { id: model } of findProvider({ providerId: name }).models) {
      const given = (await list.quote({ provider: { name, url: 'http://127.0.0.1:1' }, model }))();
      if (!given) continue;
      compared++;
      for (const used of fc.sample(usage, 10)) {
        const theirs = {
          input_tokens: used.inputTokens,
          output_tokens: used.outputTokens,
          cache_read_tokens: used.cacheReadTokens,
          cache_write_tokens: used.cacheWriteTokens,
          cache_write_1h_tokens: used.cacheWrite1hTokens,
          input_audio_tokens: used.inputAudioTokens,
          cache_audio_read_tokens: 0,
          cache_image_read_tokens: 0,
          output_audio_tokens: used.outputAudioTokens,
          web_searches: used.webSearches,
          storage_searches: used.fileSearches,
        };
        const { total_price } = calcPrice(theirs, model, { providerId: name });
        expect(Number(costOf(given, used)) / 1e9, model).toBeCloseTo(total_price, 8);
      }
    }
  }
  expect(compared).toBeGreaterThan(100);
});

test('an amount of dollars is exact, and is shown as it was written', () => {
  fc.assert(fc.property(fc.bigInt(0n, 10n ** 14n), (nano) => toNano(Number(show(nano, 'usd').slice(1))) === nano));
  expect([5, 0.1, 0.000125].map((usd) => show(toNano(usd), 'usd'))).toEqual(['$5.00', '$0.10', '$0.000125']);
});

test.each([
  { inputTokens: -1 },
  { outputTokens: 1.5 },
  { cacheReadTokens: '3' },
  { inputTokens: 1e30 },
  { outputTokens: 0 },
])('a report with %o counts as none', (odd) =>
  expect(believable({ inputTokens: 0, outputTokens: 5, ...odd })).toBeUndefined(),
);

test('reasoning that is reported beside the output is added to it', () => {
  expect(believable({ inputTokens: 1, outputTokens: 5, reasoningTokens: 90 }).outputTokens).toBe(95);
});
