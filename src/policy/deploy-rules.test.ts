import fc from 'fast-check';
import { expect, test } from 'vitest';
import { load, policyOf } from '../../test/support/policies.ts';
import { decide } from './decide.ts';
import { explain } from './explain.ts';
import { DEFAULT_POLICY } from './policy.ts';

const verdictOf = (policy) => decide(policy, { type: 'deploy' }).verdict;

test.each([
  ['{}', 'deny'],
  ['deploy: allow', 'allow'],
  ['deploy: ASK', 'ask'],
  ['{ deploy: deny, previews: public, unmatched: ask }', 'deny'],
])('a policy with %s gives %s', (text, verdict) => {
  expect(explain(policyOf(text), {}, { target: 'deploy' })).toMatchObject({ verdict, rule: 'deploy' });
});

test('only `default` and `open` deploy unasked, and `default` lends that to no other policy', () => {
  const verdicts = (text) =>
    Object.entries(load(text, 'default').policies).flatMap(([name, policy]) =>
      verdictOf(policy) === 'deny' ? [] : `${name} ${verdictOf(policy)}`,
    );
  expect(verdicts('limits: { cpus: 1 }')).toEqual(['default allow', 'open allow']);
  expect(verdicts('deploy: ask')).toEqual(['default ask', 'open allow']);
});

test('a rule that is missing or unreadable denies', () => {
  const damaged = fc.anything().filter((value) => value !== 'allow' && value !== 'ask');
  fc.assert(fc.property(damaged, (deploy) => verdictOf({ ...DEFAULT_POLICY, deploy }) === 'deny'));
});

test('the line that the denial suggests lifts it', () => {
  const { reason } = decide(policyOf('{}'), { type: 'deploy' });
  expect(verdictOf(policyOf(reason.split('a policy with:').at(-1)))).toBe('allow');
});
