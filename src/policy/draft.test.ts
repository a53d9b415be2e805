import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { Draft } from './draft.ts';

const allowed = { verdict: 'allow', rule: 'network[0]', reason: '' };
const denied = { verdict: 'deny', rule: 'unmatched', reason: '', suggestion: '-' };
const web = { host: 'a.test', port: 443 };

function drafted(...attempts) {
  const draft = new Draft();
  for (const attempt of attempts) draft.add(attempt.decision.verdict !== 'deny', attempt);
  return draft.toYaml();
}
const rulesOf = (...attempts) => parse(drafted(...attempts)).policies.suggested.network;

test('a tunnel gives its port, a preset its name, and an approved request an ask', () => {
  expect(
    rulesOf(
      { decision: allowed, host: '2606:4700::1', port: 22 },
      { decision: { ...allowed, rule: 'preset:npm' }, ...web, method: 'GET', path: '/a' },
      { decision: { ...allowed, verdict: 'ask' }, ...web, method: 'POST', path: '/b' },
    ),
  ).toEqual([
    { allow: 'preset:npm' },
    { allow: '[2606:4700::1]:22' },
    { ask: 'a.test:443', methods: ['POST'], paths: ['/b'] },
  ]);
});

test('a lookup, or a connection whose requests are read, does not open the whole host', () => {
  const request = { decision: allowed, ...web, method: 'GET', path: '/a' };
  const others = [
    { decision: allowed, host: 'b.test' },
    { decision: denied, host: 'a.test' },
    { decision: { ...allowed, inspect: 'always' }, ...web },
  ];
  expect(rulesOf(request, ...others)).toEqual(rulesOf(request));
});

test('many paths become their directory, and repeats are counted', () => {
  const attempts = Array.from({ length: 30 }, (_, n) => ({
    decision: allowed,
    ...web,
    method: 'GET',
    path: `/docs/v1/${n}`,
    repeats: 2,
  }));
  expect(drafted(...attempts)).toContain('paths: ["/docs/v1/**"] }  # 60 times');
});

test("what a deny or a reserved address stopped is only mentioned, and a guest's text stays a comment", () => {
  const decision = { ...denied, rule: 'reserved', reason: 'x\n      - allow: "*"' };
  expect(drafted({ decision, host: '10.0.0.1', port: 80 })).toContain('#   10.0.0.1:80');
  expect(rulesOf({ decision, host: '10.0.0.1', port: 80 }, { decision: denied, host: '*' })).toBeNull();
});

test('a draft is bounded, and says when it is cut', () => {
  const attempts = Array.from({ length: 2100 }, (_, n) => ({ decision: denied, host: `h${n}.test` }));
  expect(rulesOf(...attempts)).toHaveLength(2000);
  expect(drafted(...attempts)).toContain('There was more');
});
