import fc from 'fast-check';
import { expect, test } from 'vitest';
import { decide } from './decide.ts';
import { modelsSchema } from './model-rules.ts';
import { DEFAULT_POLICY } from './policy.ts';

const verdictOf = (models, action) =>
  decide(
    { ...DEFAULT_POLICY, models: modelsSchema.parse(models) },
    { type: 'use-model', provider: 'local', model: 'm', ...action },
  ).verdict;

test.each([null, {}, { allow: [] }, { budget: { usd: 5 } }, { allow: ['other/*'] }, { allow: ['loc/al/m'] }])(
  '%j denies',
  (models) => {
    expect(verdictOf(models)).toBe('deny');
  },
);

test.each([
  { allow: ['small'] },
  { allow: ['lo*/m'] },
  { alow: [] },
  { providerTools: ['browse'] },
  { budget: { usd: '$5' } },
])('%j is refused', (models) => expect(modelsSchema.safeParse(models).success).toBe(false));

test('a pattern matches as a glob over the whole name does', () => {
  const text = (...units) => fc.string({ unit: fc.constantFrom(...units), minLength: 1, maxLength: 6 });
  fc.assert(
    fc.property(text('a', 'b', '/', '*'), text('a', 'b', '/'), (pattern, model) => {
      const isMatch = new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(model);
      expect(verdictOf({ allow: [`Local/${pattern}`] }, { model })).toBe(isMatch ? 'allow' : 'deny');
    }),
    { numRuns: 1000 },
  );
});

test("each need, and the operator's key, is granted only by its own line", () => {
  const allow = ['*/*'];
  const needs = [{ key: 'providerTools', value: 'urls', where: 'here' }];
  expect(verdictOf({ allow, providerTools: ['web_search'], fields: ['urls'] }, { needs })).toBe('deny');
  expect(verdictOf({ allow, providerTools: ['URLs'] }, { needs })).toBe('allow');
  expect([false, true].map((hasCallerKey) => verdictOf({ allow, keys: 'caller' }, { hasCallerKey }))).toEqual([
    'deny',
    'allow',
  ]);
});
