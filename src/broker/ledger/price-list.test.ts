import { expect, test } from 'vitest';
import { parseConfig } from '../../config/load.ts';
import { PriceList } from './price-list.ts';

const pricesOf = (text) => parseConfig(`prices: ${text}`, '').prices;
const quote = (list, name, model, url = 'http://127.0.0.1:1/v1') => list.quote({ provider: { name, url }, model });

test("the operator's exact name beats its longest pattern, which beats the catalogue, also after a reload", async () => {
  let prices = pricesOf('');
  const list = new PriceList(() => prices);
  const input = async (model) => (await quote(list, 'openai', model))()?.rates.input;
  expect([await input('gpt-4o'), await input('made-up')]).toEqual([2.5, undefined]);
  prices = pricesOf(
    '{ openai/*: FREE, openai/gpt-*: { input: 1, output: 1 }, openai/GPT-4o: { input: 2, output: 1 } }',
  );
  expect([await input('gpt-4o'), await input('gpt-4o-mini'), await input('made-up')]).toEqual([2, 1, 0]);
});

test("a provider is known by its address, and an unknown one gets the maker's price and is never free", async () => {
  const list = new PriceList(() => ({}));
  const model = 'llama-3.3-70b-versatile';
  expect((await quote(list, 'fast', model, 'https://api.groq.com/openai/v1'))().rates.input).toBeGreaterThan(0);
  expect((await quote(list, 'local', model))()).toBeUndefined();
  expect((await quote(list, 'google', 'gemma-3'))()).toBeUndefined();
  expect((await quote(list, 'openai', 'whisper-1'))()).toBeUndefined();
  const proxied = await quote(list, 'proxy', 'gpt-4o');
  expect([proxied(), proxied('priority'), proxied('auto')].map(({ rates }) => rates.input)).toEqual([2.5, 4.25, 2.5]);
});

test('a long context keeps the rates that it does not name', () => {
  const text = '{ a/b: { input: 1, output: 2, webSearches: 9, longContext: { above: 100, input: 3, output: 4 } } }';
  expect(pricesOf(text)['a/b'].tiers).toEqual([{ above: 100, rates: { input: 3, output: 4, webSearches: 9 } }]);
});

test.each([
  ['{ gpt-4o: free }', 'expected <provider>/<model>'],
  ['{ a/*b: free }', 'expected <provider>/<model>'],
  ['{ a/b: { input: 1 } }', 'output: expected a number of dollars'],
  ['{ a/b: { input: -1, output: 1 } }', 'input: expected a number of dollars'],
  ['{ a/b: { input: 1, output: 1, cached: 1 } }', 'unknown key'],
  ['{ a/b: }', 'expected a number of dollars'],
  ['[a/b]', 'expected a mapping from models to prices'],
])('the prices %s are refused', (text, message) => expect(() => pricesOf(text)).toThrow(message));
